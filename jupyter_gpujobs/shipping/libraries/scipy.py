"""SciPy's sparse matrices, which note whether they are sorted."""

from .library import Library, without

_TYPES = ("scipy*.[cb]s[rc]_matrix", "scipy*.[cb]s[rc]_array")
LIBRARY = Library(
    comparable=dict.fromkeys(_TYPES, without("_has_canonical_format", "_has_sorted_indices"))
)
