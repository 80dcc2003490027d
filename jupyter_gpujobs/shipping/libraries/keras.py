"""Keras's models, whose pickles name custom layers without holding them."""

import io
import re
import sys
from importlib import import_module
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
    load, (archive,) = model.__reduce__()[:2]
    return load_keras, (custom, load, (_repeatable(archive),))


def _repeatable(archive: io.BytesIO) -> io.BytesIO:
    """A saved model without the times and addresses in it, which a resume would take for changes."""
    zipfile, copy, ids = import_module("zipfile"), io.BytesIO(), dict[bytes, bytes]()

    def renumbered(found: re.Match[bytes]) -> bytes:
        return ids.setdefault(found[0], b"%d" % (len(ids) + 1))

    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(copy, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith(".json"):
                data = re.sub(rb'(?<="shared_object_id": )\d+', renumbered, data)
                data = re.sub(rb'(?<="date_saved": ")[^"]*', b"", data)
            new.writestr(zipfile.ZipInfo(name), data)
    return copy


LIBRARY = Library(reducers={"keras.src.saving.keras_saveable.KerasSaveable": _saveable})
