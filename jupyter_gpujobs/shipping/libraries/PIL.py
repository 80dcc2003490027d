"""Pillow's images and palettes."""

from typing import Any

from ..values.whole import completed
from .library import Library, Reduced


def _image(image: Any) -> Reduced:
    """Pickle an image with its EXIF tags, which may have been edited since they were read."""
    tags = vars(image).get("_exif")
    return completed(image, also={"_exif": tags}) if tags and not hasattr(tags, "fp") else None


LIBRARY = Library(
    reducers={
        "PIL.Image.Image": _image,
        # Or it would take its image's compiled part to have the colours already.
        "PIL.ImagePalette.ImagePalette": lambda palette: completed(palette, also={"dirty": 1}),
    }
)
