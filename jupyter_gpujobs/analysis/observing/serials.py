"""Telling an object from an earlier one at the same address, without keeping either alive.

After two rounds of `w = w - step`, `w` has its first address again. Only a serial number then shows
the change, if the contents are on a device or otherwise unread.
"""

import itertools
import weakref

_known: dict[int, tuple[int, weakref.ref[object]]] = {}
_numbers = itertools.count(1)


def of(obj: object) -> int:
    """It is 0 for an object that cannot be referred to weakly."""
    key, known = id(obj), _known
    if key not in known or known[key][1]() is not obj:
        try:
            known[key] = next(_numbers), weakref.ref(obj, lambda _: known.pop(key, None))
        except TypeError:
            return 0
    return known[key][0]
