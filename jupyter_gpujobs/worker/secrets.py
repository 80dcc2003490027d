"""Keeping the environment's secrets out of tracebacks, which a notebook saves and people share."""

import os
import re

_SECRET = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL|(API|ACCESS|PRIVATE|_)KEY|AUTH(?!OR)", re.I
)
_PASSWORD_IN_URL = re.compile(r"://[^/:@]*:([^/@]+)@")
_SHORTEST = 6  # characters; anything shorter would turn up by chance


def masked(text: str) -> str:
    for name, value in os.environ.items():
        secrets = [value] if _SECRET.search(name) else _PASSWORD_IN_URL.findall(value)
        for secret in (each for each in secrets if len(each) >= _SHORTEST):
            text = text.replace(secret, f"<hidden: {name}>")
    return text
