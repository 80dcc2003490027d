"""Importing what only some features need."""

from importlib import import_module
from typing import Any


def require(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ImportError(
            f"{purpose} needs {package}, which is not installed. Run `%pip install {package}` in "
            f"the notebook, or `pip install {package}` in its environment."
        ) from None
