"""Reading the settings of the kernel's libraries, and applying them in a job."""

import base64
import pickle
import sys
import warnings
from typing import Any

from . import libraries
from .libraries.library import Values


def read_all() -> dict[str, Values]:
    """The settings of the libraries that are already imported."""
    found = {}
    for name, library in libraries.ALL.items():
        if module := sys.modules.get(name):
            with warnings.catch_warnings():
                if name != "warnings":
                    warnings.simplefilter(
                        "ignore"
                    )  # reading a deprecated flag is not the user's doing
                found[name] = library.read_settings(module)
    return {name: values for name, values in found.items() if values}


def encode(values: Values) -> str:
    return base64.b64encode(pickle.dumps(values)).decode()


def apply(library: str, encoded: str, module: Any) -> None:
    libraries.ALL[library].apply_settings(module, pickle.loads(base64.b64decode(encoded)))
