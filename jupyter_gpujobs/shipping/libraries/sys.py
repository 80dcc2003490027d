"""A raised recursion limit."""

from .library import Library

LIBRARY = Library(
    read_settings=lambda sys: {"limit": n} if (n := sys.getrecursionlimit()) > 1000 else {},
    apply_settings=lambda sys, values: sys.setrecursionlimit(values["limit"]),
)
