"""Values inside other objects, named by dotted keys such as `config.optim.lr`."""

import argparse
import copy
import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, MappingProxyType, SimpleNamespace
from typing import Any

from ..analysis.modules.places import ATTRIBUTE, ITEM, Access, child
from ..analysis.snapshots import MISSING
from ..errors import UsageValueError
from ..wording import listed, suggestion


class PathError(UsageValueError):
    pass


def is_record(value: object) -> bool:
    """Whether it is one of the things that people keep settings in."""
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass or isinstance(value, Mapping | argparse.Namespace | SimpleNamespace)


def fields(record: Any) -> dict[Any, Any]:
    if isinstance(record, Mapping):
        return dict(record.items())
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return dict(vars(record))


def leaves(record: Any, depth: int = 8) -> Iterator[tuple[str, Any]]:
    for name, value in fields(record).items():
        if depth and is_record(value) and fields(value):
            yield from ((f"{name}.{key}", leaf) for key, leaf in leaves(value, depth - 1))
        else:
            yield str(name), value


def _first_step(owner: Any, words: list[str]) -> tuple[Access, list[str]] | None:
    if isinstance(owner, Mapping):
        keys = {str(key): key for key in owner}
        for count in range(len(words), 0, -1):  # a key may have dots of its own
            if (name := ".".join(words[:count])) in keys:
                return (ITEM, keys[name]), words[count:]
        if words[0] not in getattr(owner, "__dict__", ()):
            return None
    step: Access = (
        (ITEM, int(words[0])) if words[0].lstrip("-").isdecimal() else (ATTRIBUTE, words[0])
    )
    return None if child(owner, step) is MISSING else (step, words[1:])


def _missing(owner: Any, key: str, rest: list[str]) -> PathError:
    where = key.removesuffix(".".join(rest))
    names = map(str, owner) if isinstance(owner, Mapping) else dir(owner)
    known = [name for name in names if not name.startswith("_")]
    hint = suggestion(rest[0], known, where) or f" It has {listed(known)}."
    if isinstance(owner, Sequence):
        hint = f" Its length is {len(owner)}."
    return PathError(f"There is no {key}: {where[:-1] or 'the config'} has no {rest[0]!r}.{hint}")


def follow(namespace: Any, key: str) -> list[tuple[Any, Access]]:
    """Each object on the way to the key's value, with the step that leads on from it."""
    owner, words, way = namespace, key.split("."), []
    while words:
        if not (found := _first_step(owner, words)):
            raise _missing(owner, key, words)
        step, words = found
        way.append((owner, step))
        owner = child(owner, step)
    return way


def get(namespace: Any, key: str) -> Any:
    return child(*follow(namespace, key)[-1])


def assign(namespace: Any, key: str, value: Any) -> None:
    """Set the value in place, so that every other name for its holder sees it too."""
    for owner, (kind, name) in reversed(follow(namespace, key)):
        if isinstance(owner, tuple):
            value = _with(owner, (kind, name), value)
            continue
        if kind == ITEM:
            owner[name] = value
        elif isinstance(owner, type):
            _set_on_class(owner, name, value)
        else:
            try:
                setattr(owner, name, value)
            except (AttributeError, TypeError, ValueError):  # it is frozen
                object.__setattr__(owner, name, value)
        return


def _set_on_class(cls: Any, name: str, value: Any) -> None:
    if inspect.isdatadescriptor(inspect.getattr_static(cls, name, None)):
        raise PathError(
            f"{cls.__name__}.{name} belongs to its instances. Sweep it on one of those."
        )
    home = next((each for each in cls.__mro__ if name in vars(each)), cls)
    if "__dataclass_fields__" in vars(home) and "__dataclass_fields__" not in vars(cls):
        cls = home  # whose `__init__` makes this class's instances
    setattr(cls, name, value)
    if old := vars(cls).get("__dataclass_fields__", {}).get(name):
        new = copy.copy(old)  # which the class's bases may share
        new.default, new.default_factory = value, dataclasses.MISSING
        _replace_field(cls, old, new)


def _replace_field(cls: Any, old: dataclasses.Field[Any], new: dataclasses.Field[Any]) -> None:
    """Give a dataclass a new default, and so too those that inherit it. Each keeps its own copies."""
    fields, init, name = (
        vars(cls).get("__dataclass_fields__", {}),
        vars(cls).get("__init__"),
        old.name,
    )
    if name in fields and fields[name] is old:
        fields[name] = new
        if isinstance(init, FunctionType):
            positional = init.__code__.co_varnames[: init.__code__.co_argcount][::-1]
            defaults = zip(positional, (init.__defaults__ or ())[::-1], strict=False)
            init.__defaults__ = tuple(new.default if k == name else v for k, v in defaults)[::-1]
            if init.__kwdefaults__ and name in init.__kwdefaults__:
                init.__kwdefaults__[name] = new.default
    for each in cls.__subclasses__():
        _replace_field(each, old, new)


def replaced(record: Any, key: str, value: Any, rest: list[str] | None = None) -> Any:
    """A copy with that value set. Dicts and namespaces may gain an entry; other objects cannot."""
    rest = key.split(".") if rest is None else rest
    if not rest:
        return value
    if found := _first_step(record, rest):
        return _with(record, found[0], replaced(child(record, found[0]), key, value, found[1]))
    if not is_record(record) or dataclasses.is_dataclass(record):
        raise _missing(record, key, rest)
    step = (ITEM if isinstance(record, Mapping) else ATTRIBUTE, rest[0])
    return _with(record, step, replaced({}, key, value, rest[1:]))


def shallow_copy(record: Any) -> Any:
    if isinstance(record, MappingProxyType):
        return dict(record)
    shares_its_nodes = type(record).__module__.startswith("omegaconf")
    return copy.deepcopy(record) if shares_its_nodes else copy.copy(record)


def _with(owner: Any, step: Access, value: Any) -> Any:
    kind, name = step
    if isinstance(owner, tuple):
        items: Any = list(owner)
        items[name if kind == ITEM else owner._fields.index(name)] = value  # type: ignore[attr-defined]
        return getattr(type(owner), "_make", type(owner))(items)
    if isinstance(owner, type):
        raise PathError(
            f"{owner.__name__} is a class, which cannot be copied. Use an instance of it."
        )
    if hasattr(owner, "__dataclass_fields__"):  # so that `__post_init__` follows
        return dataclasses.replace(owner, **{name: value})
    new = shallow_copy(owner)
    if kind == ITEM:
        new[name] = value
    else:
        setattr(new, name, value)
    return new
