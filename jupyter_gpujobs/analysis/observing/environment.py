"""Seeing which of the environment's variables code reads and writes.

No comparison shows a read, or a write of the value that was there already.
"""

import functools
import os
import sys
from typing import Any

read: set[str] = set()  # by name, and before any write
listed: set[str] = set()  # or along with all the others, as tqdm's import does
written: set[str] = set()


def clear() -> None:
    for names in (read, listed, written):
        names.clear()


@functools.cache
def watch() -> None:
    cls: Any = type(os.environ)
    get, put, delete = cls.__getitem__, cls.__setitem__, cls.__delitem__

    def reading(variables: Any, key: Any) -> Any:
        __tracebackhide__ = True  # IPython then leaves this frame out
        if (name := os.fsdecode(variables.encodekey(key))) not in written:
            (listed if is_listing(sys._getframe().f_back) else read).add(name)
        return get(variables, key)

    def writing(variables: Any, key: Any, *value: Any) -> None:
        __tracebackhide__ = True
        (put if value else delete)(variables, key, *value)
        written.add(os.fsdecode(variables.encodekey(key)))

    cls.__getitem__, cls.__setitem__, cls.__delitem__ = reading, writing, writing


def is_listing(caller: Any) -> bool:
    """Whether the frame that asks for a variable is going through them all."""
    return bool(caller) and caller.f_code.co_name in ("__iter__", "copy")
