"""Snapshots of values: enough to tell later whether one has changed, without keeping it alive.

A small value is hashed at every look. A large buffer, container or object is a `Bulk`: it is hashed
when it is first seen, and again when a launch asks.
"""

import contextlib
import functools
import gc
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import Any

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(Ellipsis)})
IMMUTABLE_TYPE, HEAP_TYPE = 1 << 8, 1 << 9  # in the flags of a class
MISSING: Any = object()  # where there is no value
_MANY = 10_000  # objects
Span = tuple[int, int]  # of addresses
MODULE, DEFINITION, DATA_SET = "module", "definition", "data set"  # kinds of value


class Has:
    """What a value holds, as bits."""

    LEARNER = 1  # weights that take a gradient, or an object that can be fitted
    GENERATOR = 2  # of random numbers
    OBJECT = 4  # anything but containers, arrays and plain values
    HIDDEN = 8  # state that cannot be read, as an open connection has
    DEVICE = 16  # memory on a GPU, or in a file that it writes to
    UNLISTED = 32  # mutable objects that `parts` does not list
    ITERATOR = 64  # hidden state that any reader may advance
    THREAD = 128  # or a queue, by which it changes while no statement runs
    SET = 256  # it is one, and a copy in another process may have another order
    CHANGED_BY_USE = 512  # an iterator, a `defaultdict`, a generator but no JAX key
    CLASS = 1024  # it is one
    ORDERED_SET = 2048  # such a set of numbers, to which Run All would give the kernel's order
    IN_MEMORY = 4096  # it is a file or a database there, so that saving to it only changes it
    UNCOUNTED = 8192  # memory on a GPU whose library does not count the writes to it
    CUDNN_DROPOUT = 16384  # a recurrent layer on a GPU, which draws from a generator of cuDNN's


@dataclass(eq=False)
class Bulk:
    digest: int
    has: int = 0
    inner: frozenset["Bulk"] = frozenset()
    code: frozenset[CodeType] = frozenset()
    packages: frozenset[str] = frozenset()
    definitions: frozenset[int] = frozenset()
    span: Span = (0, 0)  # of a buffer
    has_changed: bool = False

    @classmethod
    def of(cls, inside: "Snapshot") -> "Bulk":
        has = inside.has | Has.UNLISTED * (len(inside.parts) > 1)
        held = frozenset(inside.bulks), frozenset(inside.code), frozenset(inside.packages)
        return cls(inside.digest, has, *held, frozenset(inside.definitions))


@dataclass(slots=True, eq=False)
class Snapshot:
    digest: int = 0
    identity: int = 0  # the object's id; 0 if an equal one is as good
    has: int = 0
    kind: str = ""
    home: str = ""  # the module that it is, or that defines it, if it was imported
    atom: tuple[Any, ...] = ()  # the value itself, if it is small and plain
    fields: dict[str, object] = field(default_factory=dict)  # of settings: a token for each path
    bulks: set[Bulk] = field(default_factory=set)
    code: set[CodeType] = field(default_factory=set)  # of the notebook's functions in it
    packages: set[str] = field(default_factory=set)  # the user's own, whose code it holds
    # The rest serves only while this is the latest snapshot of its value.
    parts: set[int] = field(default_factory=set)  # the addresses of the mutable things in it
    definitions: set[int] = field(default_factory=set)  # and of the notebook's definitions
    defines: int = 0  # its own address, if it is one of those
    spans: list[Span] = field(default_factory=list)
    borrowed: list[Span] = field(default_factory=list)  # memory that another library's object owns
    work: int = 0

    @property
    def is_generator(self) -> bool:
        """Whether it holds generators of random numbers, and no other kind of state."""
        return self.has & ~Has.CHANGED_BY_USE == Has.GENERATOR

    def shares_with(self, other: "Snapshot") -> bool:
        """Whether a change to this value may be one to the other."""
        if self.defines in other.definitions:
            return True
        if not (self.parts and other.parts):
            return False
        if (self.has | other.has) & Has.UNLISTED or self.has & other.has & Has.HIDDEN:
            return True  # as a cursor does with its connection
        if not self.bulks.isdisjoint(other.bulks):
            return True
        pairs = itertools.chain(
            itertools.product(self.borrowed, other.spans),
            itertools.product(self.spans, other.borrowed),
        )
        return not self.parts.isdisjoint(other.parts) or any(
            one[0] < two[1] and two[0] < one[1] for one, two in pairs
        )

    def forget_parts(self) -> None:
        self.parts, self.definitions, self.spans, self.borrowed = set(), set(), [], []


def token(value: object) -> object:
    """What `fields` has for a plain value."""
    return type(value), hash(value) if isinstance(value, str | bytes) else _exact(value)


def _exact(value: object) -> str:
    return hex(value) if type(value) is int else repr(value)  # a long integer has no `repr`


def variables(obj: Any) -> dict[Any, Any]:
    """An object's `__dict__`, without waking a lazy module or a proxy."""
    base: Any = type if issubclass(type(obj), type) else object
    try:
        return base.__getattribute__(obj, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def by_class(question: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """Remember the answer for each class, since it is asked of every object."""
    return functools.lru_cache(maxsize=4096)(question)


@contextlib.contextmanager
def without_collecting(are_kept: bool = False) -> Iterator[None]:
    """Our many small objects would set off full collections, which take longer than we do.

    If they `are_kept`, they go straight to the oldest generation, unless the user has frozen any.
    """
    if not gc.isenabled():  # the young objects are then someone else's, and may be garbage
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if are_kept and gc.get_count()[0] > _MANY > gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def name_of(package: str) -> str:
    """The name under which the record keeps a package's state, as if that were a variable."""
    return f"<{package}>"


def is_package(name: str) -> bool:
    return name.startswith("<")


class Package:
    """The state that statements leave in a package's modules, as one value.

    Of an installed package that is only the top-level objects that were replaced, as `wandb.run` is.
    """

    def __init__(self, name: str, is_local: bool) -> None:
        self.name, self.is_local = name, is_local
        self._first = [] if is_local else list(variables(sys.modules.get(name)).values())

    def settle(self) -> None:
        """Take the objects that have been replaced for the first ones."""
        now = list(variables(sys.modules.get(self.name)).values())
        self._first = now[: len(self._first)]

    def contents(self) -> list[object]:
        top = variables(sys.modules.get(self.name))
        if not self.is_local:
            del (now := list(top.values()))[len(self._first) :]
            with contextlib.suppress(Exception):  # quick, as it passes over the same objects
                if now == self._first:
                    return []
            return [each for each, was in zip(now, self._first, strict=False) if each is not was]
        others = list(sys.modules) if "__path__" in top else []
        below = [name for name in others if name.startswith(f"{self.name}.")]
        return [
            (name, value)
            for module in (self.name, *below)
            for name, value in list(variables(sys.modules.get(module)).items())
            if not (name.startswith("__") or isinstance(value, ModuleType))
        ]
