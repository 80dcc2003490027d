"""Hugging Face's token in Colab's vault, which only Colab's own shell can open."""

import contextlib
import os
from collections.abc import Iterable
from importlib import import_module

from ..analysis.modules.origins import shell

_USERS = {
    *("huggingface_hub", "transformers", "datasets", "diffusers", "sentence_transformers"),
    *("peft", "trl", "timm", "evaluate", "unsloth"),
}


def secrets_for(modules: Iterable[str]) -> dict[str, str]:
    """The variables that jobs need if they use these modules. Asking may put a question to the user."""
    is_needed = "google.colab" in str(shell()) and "HF_TOKEN" not in os.environ
    if is_needed and any(name.partition(".")[0] in _USERS for name in modules):
        with contextlib.suppress(ImportError):
            if token := import_module("huggingface_hub").get_token():
                return {"HF_TOKEN": token}
    return {}
