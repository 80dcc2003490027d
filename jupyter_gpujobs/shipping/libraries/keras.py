"""Keras's models, layers, optimisers and metrics, each of which pickles as an archive of its own."""

import functools
import io
import pickle
import re
import sys
from importlib import import_module
from typing import Any

from ...analysis.modules.origins import is_users_code, reachable
from ...analysis.snapshots import ATOMS
from ..values.rebuilding import load_keras
from .library import Library, Reduced, stays

_SAVEABLE = "keras.src.saving.keras_saveable.KerasSaveable"


def _archived(model: Any) -> tuple[Any, ...]:
    """Pickle it with the user's classes and functions, which its archive only names."""
    saving, layers = sys.modules["keras"].saving, _layers(model)
    used = filter(is_users_code, reachable([model], _is_of_a_model))
    known = {saving.get_registered_name(each): each for each in (*used, *map(type, layers))}
    known |= saving.get_custom_objects()
    custom = {
        name: each for name, each in known.items() if not each.__module__.startswith("keras.")
    }
    before = [vars(each).copy() for each in layers]
    load, (archive,) = model.__reduce__()[:2]
    for each, own in zip(layers, before, strict=True):
        vars(each).update(own)  # saving settles a lazy option, which would pass for a cell's change
    return load_keras, (custom, load, (_repeatable(archive),))


def _is_of_a_model(obj: object) -> bool:
    is_keras = any(str(each.__module__).startswith("keras.") for each in type(obj).__mro__)
    is_callback = hasattr(type(obj), "on_epoch_end")
    return type(obj) in (dict, list, tuple) or (is_keras and not is_callback)


def _whole(model: Any) -> Reduced:
    """Pickle it with what its archive lacks."""
    keras, parts = sys.modules["keras"], _parts(model)
    if any(hasattr(each, "_exclude_from_weight_decay") for each in parts):
        raise pickle.PicklingError("its archive lacks what is excluded from weight decay")
    is_built = isinstance(model, keras.Optimizer) and model.built
    trained = list(model._trainable_variables) if is_built else None
    values = [[each.numpy() for each in owner.variables] for owner in _unsaved(model)]
    # The seeds go with the setter, which a resume does not compare: each `load_model` gives others.
    setter = functools.partial(complete, [_seeds_of(each) for each in _layers(model)])
    return *_archived(model), (list(map(_attributes, parts)), trained, values), None, None, setter


def _layers(model: Any) -> list[Any]:
    return model._flatten_layers() if hasattr(model, "_flatten_layers") else [model]


def _parts(model: Any) -> list[Any]:
    optimizer = getattr(model, "optimizer", None) if getattr(model, "compiled", False) else None
    weights = getattr(model, "weights", ())
    return [*_layers(model), *filter(None, [optimizer]), *weights, *_metrics(model)]


def _metrics(model: Any) -> list[Any]:
    """The metric objects that `compile` was given."""
    keras, compiled = sys.modules["keras"], getattr(model, "_compile_metrics", None)
    given = (compiled._user_metrics, compiled._user_weighted_metrics) if compiled else ()
    return [each for each in keras.tree.flatten(given) if isinstance(each, keras.Metric)]


def _unsaved(model: Any) -> list[Any]:
    """The objects whose variables its archive lacks. An optimiser's has only its options."""
    keras = sys.modules["keras"]
    return [model] if isinstance(model, keras.Optimizer | keras.Metric) else _metrics(model)


def _assign(owner: Any, values: list[Any]) -> None:
    if len(owner.variables) < len(values):  # a metric that waits to see how many classes there are
        classes = max((each.shape[-1] for each in values if each.shape), default=1)
        owner.update_state(*[sys.modules["numpy"].zeros((1, classes), "float32")] * 2)
    for variable, value in zip(owner.variables, values, strict=True):
        variable.assign(value)


def _attributes(part: Any) -> dict[str, Any]:
    """Those that a cell may have set since it was made."""
    if isinstance(part, sys.modules["keras"].Variable):
        # Loading would take the last two from its layer, whose own count only until it is built.
        return {name: getattr(part, name) for name in ("trainable", "regularizer", "constraint")}
    own = vars(part).items() if is_users_code(type(part)) else ()
    plain = {k: v for k, v in own if type(v) in ATOMS and v is not None and k[0] != "_"}
    return {k: v for k, v in plain.items() if k not in ("built", "compiled", "name")}


def _seeds_of(layer: Any) -> dict[str, Any]:
    """What loading would draw anew: the state of a dropout, and the seeds of weights yet to be built."""
    keras, own = sys.modules["keras"], vars(layer).items()
    drawing = {k: v for k, v in own if isinstance(v, keras.random.SeedGenerator)}
    starting = {k: v for k, v in own if isinstance(v, keras.Initializer) and not layer.built}
    found = {k: v.seed for k, v in starting.items() if type(getattr(v, "seed", None)) is int}
    return found | {k: v.state.numpy().tolist() for k, v in drawing.items()}


def complete(seeds: list[dict[str, Any]], model: Any, state: tuple[Any, Any, Any]) -> None:
    """Give a copy what its archive lacked. Stored pickles name this."""
    attributes, trained, values = state
    if trained and not model.built:
        model.build(trained)
    for owner, own in zip(_unsaved(model), values, strict=True):
        _assign(owner, own)
    for part, own in zip(_parts(model), attributes, strict=True):
        for name in (name for name in own if getattr(part, name, None) != own[name]):
            setattr(part, name, own[name])
    for layer, own in zip(_layers(model), seeds, strict=True):
        for name, seed in own.items():
            if type(seed) is int:
                getattr(layer, name).seed = seed
            else:
                getattr(layer, name).state.assign(seed)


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


LIBRARY = Library(
    # A symbolic tensor leads to a place in its layer's graph, which an archive does not keep.
    outgoing={_SAVEABLE: _whole, "keras.src.backend.common.keras_tensor.KerasTensor": stays},
    returning={_SAVEABLE: _archived},  # since assigning a variable would start the kernel's device
    parts={_SAVEABLE: lambda model: tuple(_parts(model))},
)
