"""Digests that stay the same across restarts, and change when code or data does.

A hash of the pickle would not do: its bytes vary with cell file names, line numbers, class ids,
set order and which equal strings happen to be one object.
"""

import builtins
import dis
import hashlib
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..analysis.reading import annotations
from ..analysis.reading.bytecode import global_names
from ..analysis.snapshots import HEAP_TYPE
from ..store.versions import STRICT
from . import libraries
from .definitions.loading import is_named_by_its_module, main_namespace
from .moved import first_name
from .values import reducers, whole
from .values.buffers import Digests
from .values.pickler import is_importable, was_reloaded

_ATOMS = {type(None), bool, int, float, complex, str, bytes, type(Ellipsis)}
# Class attributes that are caches, positions or addresses.
_IGNORED_ATTRIBUTES = (
    *("__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "__signature__"),
    *("_abc_", "__pydantic_", "_value2member_map_", "__annotat", "__static_attributes__"),
    "__classdictcell__",
)
_modules: dict[object, str] = {}
_comparable = libraries.table([each.comparable for each in libraries.ALL.values()], inherited=False)


def _hash(*pieces: bytes) -> bytes:
    return hashlib.sha256(marshal.dumps(pieces, 2)).digest()[:12]


def _atom(value: Any) -> bytes:
    return marshal.dumps(value, 2)  # the last version that does not record object identity


def _plain(value: Any) -> bytes:
    data = marshal.dumps(value, 2)
    return data if len(data) < 64 else _hash(data)


class Fingerprinter:
    """Gives each notebook global that it meets a part of its own, so a change can be named."""

    def __init__(
        self,
        digests: Digests,
        leave_out: Callable[[str], bool],
        named: Mapping[int, tuple[object, str]] = {},
    ) -> None:
        """`named` has, by id, the objects that a job gets by name, and whose contents do not count."""
        self._named = named
        self.parts: dict[str, str] = {}
        self._digests, self._leave_out = digests, leave_out
        self._main = main_namespace()
        self._pending: list[str] = []
        self._seen: dict[int, tuple[object, bytes]] = {}
        self._unordered = False

    def add(self, name: str, value: object) -> None:
        self._seen = {}
        self.parts[name] = self._digest_or_random(value, self._expand).hex()
        self.follow_globals()

    def add_module(self, name: str, code: CodeType | bytes) -> None:
        """Add a file's code, which a later launch is likely to have too."""
        if (key := (code, getattr(code, "co_filename", ""))) not in _modules:
            self.add(name, code)
            _modules[key] = self.parts[name]
        self.parts[name] = _modules[key]

    def add_strict(self, name: str, value: object) -> None:
        """Add a part whose absence is a change too."""
        self.add(name, value)
        self.parts[name] = STRICT + self.parts[name]

    def config_value(self, value: object) -> bytes:
        """Digest a config's value. Equal dicts count as the same here, whatever their order."""
        self._seen, self._unordered = {}, True
        try:
            return self._digest_or_random(value, self._digest)
        finally:
            self._unordered = False

    def follow_globals(self) -> None:
        pending, self._pending = self._pending, []
        for name in pending:
            # Built-ins too, so that a notebook which comes to define its own `round` has changed.
            scope = self._main if name in self._main else vars(builtins)
            if name not in self.parts and name in scope and not self._leave_out(name):
                self.add(name, scope[name])

    def _digest_or_random(self, value: object, digest: Callable[[Any], bytes]) -> bytes:
        try:
            return _hash(digest(value))
        except Exception:  # where sameness cannot be established, it counts as a change
            return os.urandom(12)

    def _digest(self, obj: Any) -> bytes:
        if type(obj) in _ATOMS:
            return self._expand(obj)
        in_main = isinstance(obj, type | FunctionType) and obj.__module__ == "__main__"
        if in_main and self._main.get(name := obj.__qualname__) is obj:
            self._pending.append(name)
            return _hash(b"global", _atom(name))
        if id(obj) not in self._seen:
            self._seen[id(obj)] = obj, b"cycle"
            self._seen[id(obj)] = obj, self._expand(obj)
        return self._seen[id(obj)][1]

    def _all(self, tag: str, items: Iterable[object], ordered: bool = True) -> bytes:
        digests = [self._digest(item) for item in items]
        return _hash(tag.encode(), *(digests if ordered else sorted(digests)))

    def _expand(self, obj: Any) -> bytes:
        cls = type(obj)
        if cls in _ATOMS or (cls in (list, tuple) and set(map(type, obj)) <= _ATOMS):
            return _plain(obj)
        if id(obj) in self._named:
            return _hash(b"named", _atom(self._named[id(obj)][1]))
        if cls in (list, tuple, set, frozenset):
            return self._all(cls.__name__, obj, ordered=cls in (list, tuple))
        if cls is dict:
            if self._unordered:
                return self._all("dict", list(obj.items()), ordered=False)
            return self._all("dict", (list(obj), list(obj.values())))
        if cls in (pickle.PickleBuffer, bytearray):
            view = pickle.PickleBuffer(obj).raw()
            return self._digests.of(view).encode()
        if cls is CodeType:
            return self._code(obj)
        if isinstance(obj, ModuleType):
            return _hash(b"module", _atom(reducers.module_name(obj) or os.urandom(8)))
        if essentials := _comparable(obj):
            return self._all(cls.__name__, essentials)
        reduced, extras = reducers.reduce(obj, False), list[object]()
        if reduced is None and isinstance(obj, type | FunctionType):
            return self._definition(obj)
        if reduced is None:
            special = cloudpickle.Pickler.dispatch_table.get(cls)
            reduced = special(obj) if special else obj.__reduce_ex__(5)
            if not (special or isinstance(reduced, str)) and whole.has_own_way(cls):
                extras = [more] if (more := whole.compared(obj, reduced)) else []
        if isinstance(reduced, str):
            return _hash(b"name", _atom(reduced))
        if cls.__module__ == "typing":
            return _atom(repr(obj))
        items = (list(each or ()) for each in reduced[3:5])
        return self._all("object", [*reduced[:3], *items, *extras])

    def _code(self, code: CodeType) -> bytes:
        """Spelt out, since a local package has tens of thousands of these."""
        shape = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        constants = list(code.co_consts)
        body = code.co_code
        if "__firstlineno__" in code.co_names:  # a class body stores its line number
            body = _without_line_number(code, constants)
        handlers = getattr(code, "co_exceptiontable", b"")
        if _ATOMS.issuperset(map(type, constants)):
            values = _plain(constants)
        else:
            inner = (self._code(c) if type(c) is CodeType else self._expand(c) for c in constants)
            values = _hash(b"list", *inner)
        head = map(_plain, (body, handlers, shape))
        return _hash(b"code", *head, _hash(b"tuple", *map(_plain, names)), values)

    def _definition(self, obj: Any) -> bytes:
        built_in = isinstance(obj, type) and not obj.__flags__ & HEAP_TYPE
        by_value = obj.__module__ in cloudpickle.list_registry_pickle_by_value()
        if built_in or (is_named_by_its_module(obj) and not by_value) or was_reloaded(obj):
            return _hash(b"imported", _atom(first_name(obj.__module__, obj.__qualname__)))
        if isinstance(obj, type):
            attributes = {
                k: v for k, v in sorted(vars(obj).items()) if not k.startswith(_IGNORED_ATTRIBUTES)
            }
            fields = vars(obj).get("__pydantic_fields__"), repr(annotations.of(obj))
            registered = [each[1:] for each in libraries.registrations_of(obj)]
            parts = (obj.__qualname__, obj.__bases__, attributes, fields, *registered)
            return self._all("class", parts)
        scope, names, values = obj.__globals__, global_names(obj), {}
        home = sys.modules.get(scope.get("__name__"))
        if scope is self._main:
            self._pending += names
        elif not (home and vars(home) is scope and is_importable(home)):
            values = {name: scope[name] for name in names if name in scope}
        defaults = (obj.__defaults__, obj.__kwdefaults__)
        return self._all("function", (obj.__code__, defaults, obj.__closure__, vars(obj), values))


def _without_line_number(code: CodeType, constants: list[object]) -> bytes:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    at = next(at for at, step in enumerate(steps) if step.argval == "__firstlineno__")
    del steps[at - 1]
    constants[:] = [step.argval for step in steps if step.opname == "LOAD_CONST"]
    return _atom([(s.opcode, None if s.opname == "LOAD_CONST" else s.arg) for s in steps])
