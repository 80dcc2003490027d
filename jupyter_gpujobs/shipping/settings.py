"""Reading the settings of the kernel's libraries, and applying them in a job."""

import base64
import functools
import pickle
import sys
import warnings
from collections.abc import Callable, Collection
from importlib import import_module
from typing import Any

from . import libraries
from .fingerprint import Fingerprinter
from .libraries.library import Values


def for_jobs(words: Collection[str]) -> dict[str, Values]:
    """The settings to send with code that has those names and texts, such as `to_polars`."""
    large = (name for name, each in libraries.ALL.items() if each.has_large_settings)
    unused = {name for name in large if not any(name in word for word in words)}
    return read([name for name in libraries.ALL if name not in unused])


def read(names: Collection[str]) -> dict[str, Values]:
    """The settings of those libraries, if they are already imported."""
    found = {}
    for name in names:
        if module := sys.modules.get(name):
            with warnings.catch_warnings():
                if name != "warnings":
                    warnings.simplefilter("ignore")  # a deprecated flag is not the user's doing
                found[name] = libraries.ALL[name].read_settings(module)
    return {name: values for name, values in found.items() if values}


def fingerprint(parts: Fingerprinter, values_of: dict[str, Values]) -> None:
    for library, known in libraries.ALL.items():
        values = values_of.get(library, {})
        for name, default in known.compared_defaults.items():
            parts.add(f"{library} setting {name}", values.get(name, default))
        for name in known.compared(values):
            parts.add_strict(f"{library} setting {name}", None)


def encode(values: Values) -> str:
    return base64.b64encode(pickle.dumps(values)).decode()


@functools.cache
def decode(encoded: str) -> Values:
    values: Values = pickle.loads(base64.b64decode(encoded))
    return values


def apply(library: str, encoded: str, module: Any) -> None:
    values = dict(decode(encoded))
    _STORED.get(library, libraries.ALL[library].apply_settings)(module, values)


def _set_pandas(pandas: Any, values: Values) -> None:
    if values.pop("tqdm.pandas()", False):
        import_module("tqdm").tqdm.pandas()
    for name, value in values.items():
        pandas.set_option(name, value)


def _set_matplotlib(matplotlib: Any, values: Values) -> None:
    for name, pickled in values.pop("colour maps", {}).items():
        matplotlib.colormaps.register(pickle.loads(pickled), name=name, force=True)
    matplotlib.rcParams.update(values)


def _set_keras(keras: Any, values: Values) -> None:
    for name, value in values.items():
        getattr(keras.config, f"set_{name.replace('policy', 'dtype_policy')}")(value)


# The payloads of format 1 that 0.1.0 stored have settings for these too.
_STORED: dict[str, Callable[[Any, Values], object]] = {
    "pandas": _set_pandas,
    "matplotlib": _set_matplotlib,
    "keras": _set_keras,
    "sklearn": lambda sklearn, values: sklearn.set_config(**values),
}
