"""The code that ran before we were imported, and finding what it did from a clean import's outline."""

import ast
import contextlib
import hashlib
import linecache
import pickle
import re
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ..observing import walking
from ..reading import syntax
from ..reading.code import Code, of_function
from ..snapshots import MISSING, variables
from . import aims, holders
from .contents import Holder, ModuleContents
from .history import CODE, PUT, REFILL, REMOVE, REWRITE, SOMETHING, TOGGLE, Change, Import
from .holders import LIST, OPAQUE, READERS, SET, STEPS, TUPLE, WRAPS, Contents
from .origins import holds_users_code, is_standard, is_users, shell
from .places import Place
from .watch import ModuleWatch, is_bookkeeping

# For each holder: its module, the number of its parent, its key there, its way, and a mark for each key.
ModuleMarks = list[tuple[str, int, Any, str, dict[Any, Any]]]
_NOTEBOOK = re.compile("notebook|ipython|jupyter", re.I)
_UNWATCHED = {"sys", "os", "warnings", "logging"}  # whose settings travel in other ways


class Earlier:
    """What ran before the watch began. `modules` are those that it may have changed, in order."""

    def __init__(self, watch: ModuleWatch) -> None:
        self._watch, self._main = watch, vars(sys.modules["__main__"])
        self._nodes, self._script = _statements_so_far(self._main)
        codes = [Code(each) for node in self._nodes for each in _one_import_each(node)]
        acting = _with_callees([code for code in codes if not _only_binds(code)], codes)
        packages, known = self._describe(acting), watch.contents.packages
        packages = watch.around(name for name in packages if is_users(name)) | packages
        packages = {name for name in packages & known.keys() if name not in _UNWATCHED}
        self.modules = [name for name in watch.modules() if syntax.root(name) in packages]
        self._then: dict[tuple[int, str], Contents] = {
            (id(holder.obj), holder.way): holder.seen
            for name in packages
            for group in known[name].groups
            for holder in group.holders
        }
        watch.history[:0] = self._imports()

    def _describe(self, codes: list[Code]) -> set[str]:
        """Let this code stand behind the changes that no statement was seen to make."""
        if not codes:
            return set()
        names = {syntax.root(path) for code in codes for path in (*code.reads, *code.stores)}
        found, actor = aims.actor_of(self._watch, codes, names, self._main), self._watch.unobserved
        actor.aims |= found.aims
        actor.stored |= found.stored
        actor.owners |= found.owners
        actor.commands = found.commands
        # A function of Python's own that is called for its result leaves no setting behind.
        given = {syntax.root(path) for code in codes for path in _not_only_called(code)}
        handed = {self._watch.package_of(self._main[name]) for name in given & self._main.keys()}
        return {
            name for name in found.named if name in handed or not is_standard(name)
        } | found.aims

    def read_script(self) -> None:
        """A script has no record, so all of its text stands behind its changes."""
        codes = [Code(node) for node in self._script]
        self._describe(_with_callees(codes, []))

    def _imports(self) -> Iterator[Import]:
        nodes = (n for n in syntax.flattened(self._nodes) if isinstance(n, syntax.IMPORTS))
        named = [
            name
            for node in nodes
            for alias in node.names
            for base in [getattr(node, "module", None)]
            for name in ((base, f"{base}.{alias.name}") if base else (alias.name,))
        ]
        packages = self._watch.contents.packages
        local = [name for name in self._watch.modules() if packages[syntax.root(name)].is_local]
        for name in dict.fromkeys([*named, *local]):
            if name in sys.modules and (package := packages.get(syntax.root(name))):
                refers_to = package.refers_to  # any of which it may have loaded, or changed
                yield Import(
                    name,
                    None,
                    package.is_local,
                    refers_to=refers_to,
                    loaded=refers_to,
                    is_observed=False,
                )

    def compare(self, outline: ModuleMarks, other: ModuleMarks) -> list[Change]:
        """How the modules differed from two clean imports, where those agree."""
        theirs = {way: marks for way, _, marks in _by_way(other)}
        found: dict[object, tuple[Any, Place, dict[Any, tuple[Any, Any]]]] = {}
        changes: list[Change] = []
        for way, (module, _, key, how, _), marks in _by_way(outline):
            if way[0] is None:
                obj, place = sys.modules.get(module, MISSING), Place(module)
            elif way[0] in found and key in (parent := found[way[0]])[2]:
                step, obj = parent[2][key]
                place = parent[1].then((STEPS.get(parent[0], parent[0]), step))
            else:
                continue
            with contextlib.suppress(Exception):  # it is no longer an object of that kind
                ours = self._marked(obj, how)
                differences = list(self._differences(obj, how, place, ours, marks, theirs.get(way)))
                changes += differences
                is_same = how not in (LIST, TUPLE, WRAPS) or not differences
                kept = {k: v for k, v in ours.items() if is_same and _mark(v[1]) == marks.get(k)}
                found[way] = how, place, kept
        self._then.clear()
        return changes

    def _marked(self, obj: Any, way: str) -> dict[Any, tuple[Any, Any]]:
        """What an object held when the watch began, by the marks of its keys."""
        if way not in READERS:
            return {}
        contents = self._then.get((id(obj), way))
        return _by_marks(READERS[way][0](obj) if contents is None else contents, way)

    def _differences(
        self,
        obj: Any,
        way: str,
        place: Place,
        ours: dict[Any, tuple[Any, Any]],
        clean: dict[Any, Any],
        again: dict[Any, Any] | None,
    ) -> Iterator[Change]:
        actor, again = self._watch.unobserved, again or {}
        is_local = self._watch.contents.packages[place.package].is_local
        marks = _marks_of(obj, way, ours)

        def change(at: Place, action: str, value: object, original: object = MISSING) -> Change:
            is_on_definition = issubclass(type(obj), type | ModuleType)
            return Change(at, action, value, original, [actor], None, None, is_on_definition)

        if marks == clean or (way in (TUPLE, WRAPS) and not is_local):
            return
        if way in (TUPLE, WRAPS):
            yield change(place, PUT, obj, SOMETHING)
            return
        if way in (OPAQUE, LIST, SET):
            if again != clean and not is_local:
                return
            items = [value for _, value in ours.values()]
            whole = {OPAQUE: (REWRITE, obj), LIST: (REFILL, items), SET: (TOGGLE, (items, None))}
            yield change(place, *whole[way])
            return
        # A module may import differently in a kernel, to draw its bars as widgets.
        asks_for_a_shell = _NOTEBOOK.search(
            " ".join(map(str, variables(sys.modules[place.module])))
        )
        for key in (key for key in {**clean, **marks} if marks.get(key) != clean.get(key)):
            name, value = ours.get(key, (key[1] if key[0] == "atom" else MISSING, None))
            is_stable = again.get(key) == clean.get(key) or name in actor.stored
            is_ours = is_bookkeeping(way, place, name, value, is_local)
            is_stable &= (
                is_local or not asks_for_a_shell or name in actor.stored or holds_users_code(value)
            )
            if is_stable and name is not MISSING and not is_ours:
                action, step = PUT if key in ours else REMOVE, (STEPS.get(way, way), name)
                yield change(place.then(step), action, value, _original(clean.get(key)))


def outline(names: list[str]) -> ModuleMarks:
    """What these modules hold, in terms that mean the same in another process."""
    contents, numbers, found = ModuleContents(), dict[Holder | None, int](), ModuleMarks()
    contents.add_modules({n: m for n in names if isinstance(m := sys.modules.get(n), ModuleType)})
    keys: dict[Holder, dict[int, object]] = {}
    for holder in (each for known in contents.holders.values() for each in known):
        marked, parent = _by_marks(holder.seen, holder.way), holder.parent
        keys[holder] = {id(value): mark for mark, (_, value) in reversed(marked.items())}
        key = keys[parent].get(id(holder.obj)) if parent else None
        marks = _marks_of(holder.obj, holder.way, marked)
        numbers[holder] = len(found)
        found.append((holder.module, numbers.get(parent, -1), key, holder.way, marks))
    return found


def _by_way(outline: ModuleMarks) -> Iterator[tuple[Any, Any, dict[Any, Any]]]:
    """Each entry, with a key that stands for the way to it, and begins with its parent's key."""
    ways: list[object] = []
    for entry in outline:
        module, parent, key, how, marks = entry
        way = (ways[parent], key, how) if parent >= 0 else (None, module)
        ways.append(way)
        yield way, entry, marks


def _by_marks(contents: Contents, way: str) -> dict[Any, tuple[Any, Any]]:
    return {_mark(value if way == SET else key): (key, value) for key, value in contents.items()}


def _marks_of(obj: Any, way: str, marked: dict[Any, tuple[Any, Any]]) -> dict[Any, Any]:
    if way != OPAQUE:
        return {key: _mark(value) for key, (_, value) in marked.items()}
    with contextlib.suppress(Exception):
        if walking.is_array(type(obj)) and hasattr(obj, "detach"):  # whose pickle has an address
            obj = obj.detach().cpu().numpy()
        return {"digest": hashlib.sha256(pickle.dumps(obj)).digest()}
    return {}


def _mark(value: Any) -> tuple[Any, ...]:
    cls = type(value)
    if holders.is_atom(value) and cls is not range:
        return "atom", value if value == value else "nan", cls.__name__
    if cls is FunctionType:
        return (
            "code",
            str(value.__globals__.get("__name__")),
            value.__qualname__,
            value.__code__.co_name,
        )
    if issubclass(cls, type | ModuleType):
        home = variables(value).get("__module__")
        return "code", home if type(home) is str else "", _name(value)
    if cls is tuple:
        return "object", "tuple", *map(_mark, value)
    if cls is frozenset:
        return "object", "frozenset", frozenset(map(_mark, value))
    return "object", cls.__name__, _text(value)


def _name(definition: Any) -> str:
    is_class = issubclass(type(definition), type)
    return definition.__qualname__ if is_class else str(variables(definition).get("__name__"))


def _text(value: Any) -> str:
    """The text of an immutable value that has no parts to compare: a path, a type of array, a member."""
    cls: Any = type(value)
    is_value = not holders.ways.of(cls) and cls.__repr__ is not object.__repr__
    is_value |= str(cls.__module__).startswith(("pathlib", "fractions"))
    with contextlib.suppress(Exception):
        return text if is_value and " at 0x" not in (text := repr(value)) else ""
    return ""


def _original(mark: tuple[Any, ...] | None) -> object:
    if mark is None:
        return MISSING
    return mark[1] if mark[0] == "atom" else CODE if mark[0] == "code" else SOMETHING


def _one_import_each(node: ast.stmt) -> list[ast.stmt]:
    """Split `import os, torch`, so that a use of `os` calls for no fresh import of PyTorch."""
    return [ast.Import([each]) for each in node.names] if type(node) is ast.Import else [node]


def _only_binds(code: Code) -> bool:
    magics = [syntax.magic(call) for call in code.calls if syntax.callee(call) != "get_ipython"]
    is_harmless = magics and all(each and each[0] in syntax.HARMLESS_MAGICS for each in magics)
    is_definition = isinstance(code.node, syntax.DEFINITIONS) and not code.only_defines
    return bool(is_harmless) or (code.is_plain and not is_definition)


def _not_only_called(code: Code) -> list[str]:
    called = Counter(syntax.dotted(call.func) for call in code.calls)
    return [path for path in code.reads if code.mentions.get(path, -1) != called[path]]


def _with_callees(acting: list[Code], every: list[Code]) -> list[Code]:
    """That code, and what made each name that it reads, with the functions that those define."""
    makers = defaultdict[str, list[Code]](list)
    for code in every:
        for name in code.binds:
            makers[name].append(code)
    found = dict.fromkeys(pending := list(acting))
    for code in pending:
        names = list(makers) if code.looks_up else map(syntax.root, code.reads)
        reached = [each for name in names for each in makers.pop(name, ())]
        pending += (
            new := [e for e in (*reached, *map(of_function, code.functions)) if e not in found]
        )
        found |= dict.fromkeys(new)
    return pending


def _statements_so_far(main: dict[str, Any]) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The top-level statements that have begun, and all of them if this is a script."""
    stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    frames = [each for each in stack if each.f_globals is main]
    line = frames[-1].f_lineno if frames else sys.maxsize
    if found := shell():
        *cells, last = found.history_manager.input_hist_parsed
        nodes = [node for text in cells for node in syntax.parsed(text).body]
        nodes += _until(syntax.parsed(last).body, line)
        return nodes[: len(nodes) - _has_only_begun(nodes, frames)], []
    is_command = sys.argv[:1] == ["-c"]
    text = sys.orig_argv[-len(sys.argv)] if is_command else ""
    script = syntax.parsed(text or "".join(linecache.getlines(main.get("__file__") or ""))).body
    return _until(script, line), script


def _has_only_begun(nodes: list[ast.stmt], frames: list[FrameType]) -> bool:
    """Whether the last statement has done nothing but call a function that begins by importing us."""
    call = getattr(nodes[-1], "value", None) if nodes and len(frames) == 2 else None
    if not isinstance(call, ast.Call) or len(Code(nodes[-1]).calls) > 1:
        return False
    inner, outer = frames
    named = (
        n
        for n in reversed(nodes)
        if isinstance(n, ast.FunctionDef) and n.name == inner.f_code.co_name
    )
    body = _until(next((each.body for each in named), []), inner.f_lineno)
    return inner.f_back is outer and bool(body) and all(isinstance(n, syntax.IMPORTS) for n in body)


def _until(nodes: list[ast.stmt], line: int) -> list[ast.stmt]:
    return [node for node in nodes if node.lineno <= line]
