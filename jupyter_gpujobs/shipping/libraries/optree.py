"""optree's node types, which its compiled code registers too."""

from .library import Library

LIBRARY = Library(compiled=("optree.registry._NODETYPE_REGISTRY",))
