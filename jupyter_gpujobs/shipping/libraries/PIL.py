"""Pillow's images and palettes."""

import io
from typing import Any

from ..values.whole import completed
from .library import Library, Reduced


def _image(image: Any) -> Reduced:
    """Pickle an image with its EXIF tags, which may have been edited since they were read."""
    tags = vars(image).get("_exif")
    reads_a_file = not isinstance(getattr(tags, "fp", None), io.BytesIO | None)
    return completed(image, also={"_exif": tags}) if tags and not reads_a_file else None


LIBRARY = Library(
    reducers={
        "PIL.Image.Image": _image,
        # Or it would take its image's compiled part to have the colours already.
        "PIL.ImagePalette.ImagePalette": lambda palette: completed(palette, also={"dirty": 1}),
    }
)
