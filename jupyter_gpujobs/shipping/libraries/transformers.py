"""Hugging Face's models, training arguments and tokenizers."""

import json
import sys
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


def _model(model: Any) -> Reduced:
    return *model.__reduce_ex__(5)[:3], None, None, fill_model


def fill_model(model: Any, state: dict[str, Any]) -> None:
    """Set a copy's state. Stored pickles name this."""
    model.__setstate__(state)
    # Its constructor would enter it here, and without that it gives no hidden states.
    table = getattr(sys.modules["transformers.modeling_utils"], "_CAN_RECORD_REGISTRY", None)
    if table is not None:
        table[str(type(model)) if type(table) is dict else model] = model._can_record_outputs


def _tokenizer(tokenizer: Any) -> Reduced:
    """Its state without the options of its last call, which it keeps."""
    state = {k: v for k, v in vars(tokenizer).items() if k not in _LEFT_BY_CALLS}
    backend: Any = state.get("_tokenizer")
    if hasattr(backend, "to_str"):
        state["_tokenizer"] = json.dumps(json.loads(backend.to_str()) | _NO_OPTIONS)
    return type(tokenizer), state


LIBRARY = Library(
    reducers={"transformers.modeling_utils.PreTrainedModel": _model},
    outgoing={
        "transformers.training_args.TrainingArguments": _training_arguments,
        "transformers.trainer.Trainer": stays,
    },
    comparable={"transformers*.*Tokenizer*": _tokenizer},
)
