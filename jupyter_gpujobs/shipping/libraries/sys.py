"""The interpreter's limits."""

from typing import Any

from .library import Library, Values


def _read(sys: Any) -> Values:
    found = {"limit": n} if (n := sys.getrecursionlimit()) > 1000 else {}
    digits = getattr(sys, "get_int_max_str_digits", None)  # since Python 3.10.7
    is_set = digits and digits() != sys.int_info.default_max_str_digits
    return found | ({"digits": digits()} if digits and is_set else {})


def _apply(sys: Any, values: Values) -> None:
    for name, value in values.items():
        (sys.setrecursionlimit if name == "limit" else sys.set_int_max_str_digits)(value)


LIBRARY = Library(read_settings=_read, apply_settings=_apply)
