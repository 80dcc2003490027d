"""Seeing which of the environment's variables code reads and writes.

No comparison shows a read, or a write of the value that was there already.
"""

import functools
import os
import sys
from typing import Any

from ..modules.origins import is_installed_path

# Since the last `clear`.
read: set[str] = set()  # by name, and before any write
listed: set[str] = set()  # or along with all the others, as tqdm's import does
written: set[str] = set()
# Ever, by the user's own code.
users_read: set[str] = set()
users_written: set[str] = set()
heeded: set[str] = set()  # those that it has written, and that any code has then asked for by name


def clear() -> None:
    for names in (read, listed, written):
        names.clear()


@functools.cache
def watch() -> None:
    cls: Any = type(os.environ)
    get, put, delete = cls.__getitem__, cls.__setitem__, cls.__delitem__

    def reading(variables: Any, key: Any) -> Any:
        __tracebackhide__ = True  # IPython then leaves this frame out
        caller = sys._getframe().f_back
        if not str((asker := _beyond_os(caller)).get("__name__")).startswith("jupyter_gpujobs"):
            if (name := os.fsdecode(variables.encodekey(key))) not in written:
                (listed if is_listing(caller) else read).add(name)
            users_read.update([name] * _is_users(asker))
            heeded.update([name] * (name in users_written and not is_listing(caller)))
        return get(variables, key)

    def writing(variables: Any, key: Any, *value: Any) -> None:
        __tracebackhide__ = True
        (put if value else delete)(variables, key, *value)
        written.add(name := os.fsdecode(variables.encodekey(key)))
        users_written.update([name] * _is_users(_beyond_os(sys._getframe().f_back)))

    cls.__getitem__, cls.__setitem__, cls.__delitem__ = reading, writing, writing


def _beyond_os(frame: Any) -> dict[str, Any]:
    """The globals of the code that has called `os.getenv` or the like."""
    while frame and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame.f_globals if frame else {}


def _is_users(scope: dict[str, Any]) -> bool:
    file = scope.get("__file__")
    return scope.get("__name__") == "__main__" or (
        type(file) is str and not is_installed_path(file)
    )


def is_listing(caller: Any) -> bool:
    """Whether the frame that asks for a variable is going through them all."""
    return bool(caller) and caller.f_code.co_name in ("__iter__", "copy")
