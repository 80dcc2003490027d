"""Keras's models, whose pickles name custom layers without holding them."""

import sys
from typing import Any

from ..values.rebuilding import load_keras
from .library import Library, Reduced


def _saveable(model: Any) -> Reduced:
    saving = sys.modules["keras"].saving
    layers = model._flatten_layers() if hasattr(model, "_flatten_layers") else [model]
    known = {saving.get_registered_name(type(each)): type(each) for each in layers}
    known |= saving.get_custom_objects()
    custom = {
        name: each for name, each in known.items() if not each.__module__.startswith("keras.")
    }
    return load_keras, (custom, *model.__reduce__()[:2])


LIBRARY = Library(reducers={"keras.src.saving.keras_saveable.KerasSaveable": _saveable})
