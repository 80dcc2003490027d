"""The state of a process that is in no module: its variables, its paths, and compiled settings."""

import contextlib
import os
import sys
import warnings
from dataclasses import dataclass, field
from typing import Any

from ...shipping import libraries

_NUMERICAL = ("torch", "jax", "numpy", "decimal")  # whose settings in compiled code shift results
_EACH_JOBS_OWN = ("GPUJOBS_", "MASTER_PORT", "PET_MASTER_PORT")


def _settings() -> dict[str, Any]:
    loaded = (name for name in _NUMERICAL if name in sys.modules)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # reading a deprecated flag is not the user's doing
        return {name: libraries.ALL[name].read_settings(sys.modules[name]) for name in loaded}


_decoded: list[dict[Any, Any]] = [{}, {}]  # the variables as `os.environ` stores them, and as text


def variables() -> dict[str, str]:
    """A copy of `os.environ`, decoding only what has changed since the last."""
    (was, texts), now = _decoded, vars(os.environ)["_data"]
    for name in (os.fsdecode(key) for key, _ in was.items() ^ now.items()):
        texts.update({name: os.environ[name]}) if name in os.environ else texts.pop(name, None)
    _decoded[0] = dict(now)
    return dict(texts)


@dataclass
class ProcessState:
    environment: dict[str, str] = field(default_factory=variables)
    lists: tuple[list[str], list[str]] = field(default_factory=lambda: (sys.path[:], sys.argv[:]))
    folder: str = field(default_factory=os.getcwd)
    depth: int = field(default_factory=sys.getrecursionlimit)
    settings: dict[str, Any] = field(default_factory=_settings)

    def matches(self, later: "ProcessState") -> bool:
        """Whether they are the same for the user's code. The later one may have more libraries."""
        names = (name for name, _ in self.environment.items() ^ later.environment.items())
        return (
            all(name.startswith(_EACH_JOBS_OWN) for name in names)
            and (self.lists, self.folder) == (later.lists, later.folder)
            and self._has_settings(later.settings)
        )

    def _has_settings(self, now: dict[str, Any]) -> bool:
        # Some, such as a decimal context, can be compared only as text.
        return all(repr(values) == repr(now.get(name)) for name, values in self.settings.items())

    def add_import(self, before: dict[str, str]) -> None:
        """Take on what a library's import has just done, as the library stays."""
        self.environment |= dict(os.environ.items() - before.items())
        if sys.modules.keys() & set(_NUMERICAL) - self.settings.keys():
            self.settings = _settings() | self.settings

    def restore(self) -> bool:
        """Returns whether every setting would go back."""
        for name in {name for name, _ in variables().items() ^ self.environment.items()}:
            value = self.environment.get(name)
            os.environ.pop(name) if value is None else os.environ.update({name: value})
        sys.path[:], sys.argv[:] = self.lists
        sys.setrecursionlimit(self.depth)
        if self._has_settings(_settings()):
            return True
        for name, values in self.settings.items():
            with contextlib.suppress(Exception):
                own = {k: v.copy() if hasattr(v, "copy") else v for k, v in values.items()}
                libraries.ALL[name].apply_settings(sys.modules[name], own)
        return self._has_settings(_settings())
