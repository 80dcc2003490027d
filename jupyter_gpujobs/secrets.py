"""The environment's secrets: masked in what people read, and stored by name in what jobs load."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import AnyStr

_NAMES_ONE = re.compile(
    r"TOKEN(_?\d*|_VALUE)$|SECRET|PASSW|_PASS$|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY", re.I
)
_MAY_NAME_ONE = re.compile(r"TOKEN|_KEY|AUTH(?!OR)|_PAT$", re.I)  # as SORT_KEY does not
_RANDOM = re.compile(r"(?=[a-z\d]*\d)[a-z\d]{12}|[a-z\d]{24}", re.I)
_PASSWORD_IN_URL = re.compile(r"://[^/:@]*:([^/@]+)@")
_NO_SECRET = re.compile(r"<.*>|\[.*\]|true|false|enabled|disabled", re.I)  # a pad token; a switch
_SHORTEST = 6  # characters; anything shorter would turn up by chance
_STORED = re.compile("\0secret ([^\0]+)\0")

# By payload, the secrets that its launch had in `env=`. Only this process's memory has them.
given: dict[str, dict[str, str]] = {}


class MissingSecret(LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"The job needs the secret {name}, which is not stored. Set that environment variable "
            "where the sweep runs, and retry."
        )


def _secret_in(name: str, value: str) -> str:
    if in_url := _PASSWORD_IN_URL.search(value):
        value = in_url[1]
    elif not (_NAMES_ONE.search(name) or (_MAY_NAME_ONE.search(name) and _RANDOM.search(value))):
        return ""
    is_a_path = os.path.isabs(value) and os.path.exists(value)
    return "" if len(value) < _SHORTEST or is_a_path or _NO_SECRET.fullmatch(value) else value


class Secrets:
    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        found = {_secret_in(name, value): name for name, value in environment.items()}
        self.names = {secret: name for secret, name in found.items() if secret}
        self.variables = {k for k, value in environment.items() if _secret_in(k, value)}
        # As `repr` and JSON write them.
        spelt = {
            each: k for s, k in self.names.items() for each in (repr(s)[1:-1], json.dumps(s)[1:-1])
        }
        self._spellings = spelt | self.names
        self._texts = sorted(self._spellings, key=len, reverse=True)  # one may be a part of another
        self._bytes = [os.fsencode(each) for each in self._texts]
        self._unfinished = b""

    def occur_in(self, text: str | bytes) -> bool:
        for each in self._texts if isinstance(text, str) else self._bytes:  # noqa: SIM110 (faster)
            if each in text:  # type: ignore[operator]
                return True
        return False

    def masked(self, text: AnyStr) -> AnyStr:
        return self._replaced(text, "<hidden: {}>", self._spellings)

    def hidden(self, text: AnyStr) -> AnyStr:
        """With names in place of the secrets, for `revealed`."""
        return self._replaced(text, "\0secret {}\0", self.names)

    def _replaced(self, text: AnyStr, form: str, names: dict[str, str]) -> AnyStr:
        if not self.occur_in(text):
            return text
        pattern = "|".join(re.escape(each) for each in self._texts if each in names)
        return _substitute(pattern, lambda found: form.format(names[found[0]]), text)

    def masked_piece(self, data: bytes) -> bytes:
        """Mask a part of a stream, keeping back an end that may begin a secret. No data ends it."""
        text = self.masked(self._unfinished + data)
        starts = (
            found.start()
            for secret in (self._bytes if data else ())
            for found in re.compile(re.escape(secret[:1])).finditer(text, len(text) - len(secret))
            if secret.startswith(text[found.start() :])
        )
        at = min(starts, default=len(text))
        self._unfinished = text[at:]
        return text[:at]


def _substitute(pattern: str, new: Callable[[re.Match[str]], str], text: AnyStr) -> AnyStr:
    if isinstance(text, str):
        return re.sub(pattern, new, text)
    changed = re.sub(pattern, new, text.decode(errors="surrogateescape"))
    return changed.encode(errors="surrogateescape")


def revealed(text: AnyStr, environment: Mapping[str, str] = os.environ) -> AnyStr:
    """Fill in what `Secrets.hidden` took out. Stored pickles name this."""

    def secret(found: re.Match[str]) -> str:
        if (value := environment.get(found[1])) is None:
            raise MissingSecret(found[1])
        return _secret_in(found[1], value) or value

    return _substitute(_STORED.pattern, secret, text)


packing: ContextVar[Secrets | None] = ContextVar("packing", default=None)


@contextlib.contextmanager
def hiding(more: Mapping[str, str]) -> Iterator[Secrets]:
    """Meanwhile, keep these variables' secrets and the environment's out of what is packed."""
    token = packing.set(found := Secrets({**os.environ, **more}))
    try:
        yield found
    finally:
        packing.reset(token)


def masked(text: str) -> str:
    return (packing.get() or Secrets()).masked(text)
