"""Pillow's palettes, which note whether their image's compiled part has them yet."""

from .library import Library

LIBRARY = Library(
    reducers={
        "PIL.ImagePalette.ImagePalette": lambda p: (
            object.__new__,
            (type(p),),
            vars(p) | {"dirty": 1},
        )
    }
)
