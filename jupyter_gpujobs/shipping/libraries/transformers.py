"""Hugging Face's training arguments, and tokenizers, which keep the options of their last call."""

import json
from typing import Any

from ..values.rebuilding import set_up_devices
from .library import Library, Reduced, stays

_LEFT_BY_CALLS = ("deprecation_warnings", "_in_target_context_manager", "cache")
_NO_OPTIONS = {"padding": None, "truncation": None}


def _training_arguments(arguments: Any) -> Reduced:
    """Pickle the arguments without the kernel's GPU count, which multiplies the batch size."""
    state = {k: v for k, v in vars(arguments).items() if not k.endswith("_setup_devices")}
    state["distributed_state"] = None
    return object.__new__, (type(arguments),), state, None, None, set_up_devices


def _tokenizer(tokenizer: Any) -> Reduced:
    state = {k: v for k, v in vars(tokenizer).items() if k not in _LEFT_BY_CALLS}
    backend: Any = state.get("_tokenizer")
    if hasattr(backend, "to_str"):
        state["_tokenizer"] = json.dumps(json.loads(backend.to_str()) | _NO_OPTIONS)
    return type(tokenizer), state


LIBRARY = Library(
    outgoing={
        "transformers.training_args.TrainingArguments": _training_arguments,
        "transformers.trainer.Trainer": stays,
    },
    comparable={"transformers*.*Tokenizer*": _tokenizer},
)
