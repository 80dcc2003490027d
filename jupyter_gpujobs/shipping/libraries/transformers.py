"""Hugging Face's training arguments."""

from typing import Any

from ..frameworks import set_up_devices
from .library import Library, Reduced


def _training_arguments(arguments: Any) -> Reduced:
    """Pickle the arguments without the kernel's GPU count, which multiplies the batch size."""
    state = {k: v for k, v in vars(arguments).items() if not k.endswith("_setup_devices")}
    state["distributed_state"] = None
    return object.__new__, (type(arguments),), state, None, None, set_up_devices


LIBRARY = Library(outgoing={"transformers.training_args.TrainingArguments": _training_arguments})
