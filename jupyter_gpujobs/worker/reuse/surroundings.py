"""The state of a process that is in no module: its variables, its paths, and compiled settings."""

import contextlib
import os
import sys

from ...analysis.observing import surroundings
from ...analysis.observing.surroundings import Surroundings
from ...shipping import libraries, settings

_NUMERICAL = sorted({*surroundings.NUMERICAL, "decimal"})  # whose settings shift results
_EACH_JOBS_OWN = ("GPUJOBS_", "MASTER_PORT", "PET_MASTER_PORT")


class ProcessState:
    def __init__(self) -> None:
        self.around, self._argv = surroundings.now(None), sys.argv[:]
        self._depth, self._settings = sys.getrecursionlimit(), settings.read(_NUMERICAL)

    def holds(self, with_settings: bool = True) -> bool:
        """Whether the process is still so for the user's code. It may have more libraries by now."""
        then, now = self.around, surroundings.now(self.around)
        return (
            all(name.startswith(_EACH_JOBS_OWN) for name in then.unlike(now))
            and (then.path, then.folder, self._argv) == (now.path, now.folder, sys.argv)
            and (not with_settings or self._has_its_settings())
        )

    def _has_its_settings(self) -> bool:
        now = settings.read(self._settings)
        # Some, such as a decimal context, can be compared only as text.
        return all(repr(values) == repr(now.get(name)) for name, values in self._settings.items())

    def add_import(self, before: Surroundings) -> None:
        """Take on what a library's import has just done, as the library stays."""
        added = surroundings.now(before).environment.items() - before.environment.items()
        self.around.environment.update(added)
        self._settings |= settings.read([n for n in _NUMERICAL if n not in self._settings])

    def restore(self) -> bool:
        """Returns whether every setting would go back."""
        for name in self.around.unlike(surroundings.now(self.around)):
            set_variable(name, self.around.variable(name))
        sys.path[:], sys.argv[:] = self.around.path, self._argv
        sys.setrecursionlimit(self._depth)
        if self._has_its_settings():
            return True
        for name, values in self._settings.items():
            with contextlib.suppress(Exception):
                own = {k: v.copy() if hasattr(v, "copy") else v for k, v in values.items()}
                libraries.ALL[name].apply_settings(sys.modules[name], own)
        return self._has_its_settings()


def set_variable(name: str, value: str | None) -> None:
    os.environ.pop(name, None) if value is None else os.environ.update({name: value})
