"""Keras's settings, and its models, whose pickles name custom layers without holding them."""

import sys
from typing import Any

from ..values.rebuilding import load_keras
from .library import Library, Reduced, Values

_OPTIONS = ("floatx", "epsilon", "image_data_format")


def _saveable(model: Any) -> Reduced:
    saving = sys.modules["keras"].saving
    layers = model._flatten_layers() if hasattr(model, "_flatten_layers") else [model]
    known = {saving.get_registered_name(type(each)): type(each) for each in layers}
    known |= saving.get_custom_objects()
    custom = {
        name: each for name, each in known.items() if not each.__module__.startswith("keras.")
    }
    return load_keras, (custom, *model.__reduce__()[:2])


def _read(keras: Any) -> Values:
    if not hasattr(keras, "config"):  # Keras 2
        return {}
    values = {name: getattr(keras.config, name)() for name in _OPTIONS}
    return values | {"policy": keras.config.dtype_policy().name}


def _apply(keras: Any, values: Values) -> None:
    for name in _OPTIONS:
        getattr(keras.config, f"set_{name}")(values[name])
    keras.config.set_dtype_policy(values["policy"])


LIBRARY = Library(
    reducers={"keras.src.saving.keras_saveable.KerasSaveable": _saveable},
    read_settings=_read,
    apply_settings=_apply,
    compared_defaults=dict(
        floatx="float32", epsilon=1e-7, image_data_format="channels_last", policy="float32"
    ),
    setters="set_(floatx|epsilon|image_data_format|global_policy|dtype_policy)|register.*",
)
