"""Keras's models, each of which pickles as an archive of its own, without its custom layers."""

import functools
import io
import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from ..definitions.loading import is_in_job
from ..values.rebuilding import load_keras
from .library import Library, Reduced

_SAVEABLE = "keras.src.saving.keras_saveable.KerasSaveable"


def _saveable(model: Any) -> Reduced:
    saving = sys.modules["keras"].saving
    layers = model._flatten_layers() if hasattr(model, "_flatten_layers") else [model]
    known = {saving.get_registered_name(type(each)): type(each) for each in layers}
    known |= saving.get_custom_objects()
    custom = {
        name: each for name, each in known.items() if not each.__module__.startswith("keras.")
    }
    before = [vars(each).copy() for each in layers]
    load, (archive,) = model.__reduce__()[:2]
    for each, own in zip(layers, before, strict=True):
        vars(each).update(own)  # saving settles a lazy option, which would pass for a cell's change
    seeds = [_seeds_of(each) for each in _parts(model) if _is_saveable(each)]
    # As the setter's own, so that a resume does not compare them: each `load_model` gives others.
    setter = functools.partial(set_seeds, seeds)
    return load_keras, (custom, load, (_repeatable(archive),)), (), None, None, setter


def _is_saveable(obj: object) -> bool:
    return issubclass(type(obj), sys.modules[_SAVEABLE.rpartition(".")[0]].KerasSaveable)


def _parts(model: Any) -> list[Any]:
    """What a model's archive holds, in an order that its copy has too."""
    if not hasattr(model, "_flatten_layers"):
        return [model]
    optimizer = getattr(model, "optimizer", None) if getattr(model, "compiled", False) else None
    return [*model._flatten_layers(), *filter(None, [optimizer]), *model.weights]


def _seeds_of(layer: Any) -> dict[str, Any]:
    """What loading would draw anew: the state of a dropout, and the seeds of weights yet to be built."""
    keras, own = sys.modules["keras"], vars(layer).items()
    drawing = {k: v for k, v in own if isinstance(v, keras.random.SeedGenerator)}
    starting = {k: v for k, v in own if isinstance(v, keras.Initializer) and not layer.built}
    found = {k: v.seed for k, v in starting.items() if type(getattr(v, "seed", None)) is int}
    return found | {k: v.state.numpy().tolist() for k, v in drawing.items()}


def set_seeds(seeds: list[dict[str, Any]], model: Any, _: object) -> None:
    if not is_in_job():  # assigning a state would start the kernel's device
        return
    for layer, own in zip(filter(_is_saveable, _parts(model)), seeds, strict=True):
        for name, seed in own.items():
            if type(seed) is int:
                getattr(layer, name).seed = seed
            else:
                getattr(layer, name).state.assign(seed)


def part(model: Any, index: int) -> Any:
    return _parts(model)[index]


def ties(sent: Callable[[], Iterable[Any]]) -> tuple[dict[int, Any], set[int]]:
    """By id, how to send each object as a part of a model that is sent too, which keeps them one.

    Also the ids of the models that have only some parts in common, which no copies would.
    """
    if _SAVEABLE.rpartition(".")[0] not in sys.modules:
        return {}, set()
    models = {id(each): _parts(each) for each in sent() if _is_saveable(each)}
    found: dict[int, Any] = {}
    overlapping: set[int] = set()
    for key, parts in sorted(models.items(), key=lambda each: -len(each[1])):
        if key not in found:
            others = {id(found[id(each)][1][0]) for each in parts if id(each) in found}
            overlapping |= others and others | {key}
            found |= {id(each): (part, (parts[0], at)) for at, each in enumerate(parts) if at}
    return found, overlapping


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


LIBRARY = Library(reducers={_SAVEABLE: _saveable})
