"""The files that a statement names, and those that it writes.

Rejected: an audit hook, which misses native writers, cannot be removed, and slows every `id()` so
much that `copy.deepcopy` takes twice as long.
"""

import ast
import contextlib
import os
import pathlib
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from ...store.patterns import is_users
from . import callees, syntax
from .bytecode import code_info
from .code import Code
from .scope import Scope

_MOST_WORDS, _MOST_SEARCHED = 64, 400
_LONGEST = 260  # characters of a path
_JOINERS = {"os.path.join", "Path", "pathlib.Path", "str"}
_TOOLS: dict[str, object] = {"os": os, "Path": pathlib.Path, "pathlib": pathlib, "str": str}
LISTS = ("glob", "iglob", "rglob", "listdir", "scandir", "iterdir", "walk")
_READS = re.compile(
    r"(\w+_)?(load|read|open)(?!_state_dict|s$)\w*|imread|genfromtxt|from_?file|" + "|".join(LISTS)
)
_MOVES = re.compile(r"mkdir|makedirs|rmdir|rmtree|unlink|move|copy(2|file|tree)|extractall|system")
_MAY_MOVE = re.compile(r"remove|rename|replace|copy|symlink")  # which lists and tables have too
FILE_NAME = re.compile(r"[\w~./\\: -]{0,250}\w\.[A-Za-z]\w{0,11}")
_QUOTED_FILE_NAME = re.compile(rf"['\"]({FILE_NAME.pattern})['\"]".encode())
Stamps = dict[str, tuple[int, int] | None]


def named(scope: Scope, called: Iterable[Code], without: set[int] | None = None) -> list[str]:
    """The paths that its texts and variables may stand for. `without` has ids of texts to pass over."""
    values = {k: each.snapshot.atom[0] for k, each in scope.bindings.items() if each.snapshot.atom}
    found: dict[str, None] = {}
    for code in (code for code in called if values or code.texts):
        nodes = [each for each in code.texts if id(each) not in (without or ())]
        texts = [_value(node, values) for node in nodes]
        texts += [values.get(path) for path in code.reads]
        for text in (os.fspath(each) for each in texts if isinstance(each, str | pathlib.PurePath)):
            words = [text, *text.split()] if "get_ipython" in code.reads else [text]
            found |= dict.fromkeys(w for w in words if 0 < len(w) < _LONGEST and w.isprintable())
    # A table of labels may hold thousands of texts, of which only file names are worth a look.
    paths = [each for at, each in enumerate(found) if at < _MOST_WORDS or FILE_NAME.fullmatch(each)]
    return [os.path.abspath(each) for each in paths if each.strip("./\\ ")]


def named_by_modules(
    calls: Iterable[tuple[Any, str]], is_local: Callable[[str], bool]
) -> list[str]:
    """The files that the user's modules name, in the functions behind each path from its value."""

    def is_followed(function: FunctionType, depth: int) -> bool:
        return is_local(syntax.root(str(function.__module__)))

    found: dict[str, None] = {}
    starts = [(value, f"{path}.{way}") for value, path in calls for way in ("__init__", "__call__")]
    for function, values in callees.reached(starts, is_followed):
        code = function.__code__
        values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        texts = (os.fspath(v) for v in values if issubclass(type(v), str | pathlib.PurePath))
        found |= dict.fromkeys(_beside(code.co_filename, [*code_info(code).strings, *texts]))
    return list(found)


def read_on_import(path: str, text: bytes) -> Stamps:
    """The files that a module reads outside its functions, as far as it spells their names out."""
    quoted = (each.decode() for each in _QUOTED_FILE_NAME.findall(text))
    if not any(map(os.path.isfile, _beside(path, quoted))):  # which spares parsing a large package
        return {}
    held, read = dict[str, frozenset[str]](), list[str]()
    for code in map(Code, syntax.parsed(text).body):
        texts = [
            *code.strings,
            *(t for each in code.reads for t in held.get(syntax.root(each), ())),
        ]
        if any(map(is_read_by, code.calls)):
            read += texts
        else:
            held |= dict.fromkeys(code.binds, frozenset(filter(FILE_NAME.fullmatch, texts)))
    return {name: stamp for name, stamp in stamps(_beside(path, read)).items() if stamp}


def _beside(module: str, texts: Iterable[str]) -> Iterator[str]:
    """Each text that looks like a file's name, from the working directory and from a module's."""
    for text in filter(FILE_NAME.fullmatch, texts):
        for folder in ("", os.path.dirname(module)):
            yield os.path.abspath(os.path.join(folder, text))


def is_read_by(call: ast.Call) -> bool:
    """Whether a call, or the function that it maps, goes by a name for reading a file or a folder."""
    name = syntax.callee(call)
    mapped = syntax.leaf(syntax.dotted(call.args[0])) if name == "map" and call.args else ""
    return bool(_READS.fullmatch(mapped or name))


def is_moved_by(call: ast.Call) -> bool:
    """Whether a call goes by a name for changing what a folder holds."""
    name, is_os = syntax.callee(call), syntax.base(call).startswith(("os.", "shutil."))
    return bool(_MOVES.fullmatch(name) or (is_os and _MAY_MOVE.fullmatch(name)))


def _value(node: ast.expr, values: dict[str, object]) -> object:
    """The value of an expression that only puts texts together."""
    if isinstance(node, ast.Constant):
        return node.value
    parts = list(ast.walk(node))
    if not any(isinstance(getattr(each, "value", 0), str) for each in parts):
        return None
    for each in parts:
        is_call = isinstance(each, ast.Call) and syntax.dotted(each.func) not in _JOINERS
        is_unknown = isinstance(each, ast.Name) and each.id not in values and each.id not in _TOOLS
        if is_call or is_unknown or isinstance(each, ast.Mult | ast.Pow | ast.LShift):
            return None
    with contextlib.suppress(Exception):
        return eval(compile(ast.Expression(node), "<path>", "eval"), _TOOLS | values)
    return None


def stamps(paths: Iterable[str]) -> Stamps:
    """The time and size of each file. A folder has none, since libraries fill those with downloads."""
    found: Stamps = {}
    for path in paths:
        found[path] = None
        with contextlib.suppress(OSError, ValueError):
            if stat.S_ISREG((file := os.stat(path)).st_mode):
                found[path] = file.st_mtime_ns, file.st_size
    return found


def changed(before: Stamps) -> set[str]:
    now = stamps(before)
    return {path for path in before if now[path] != before[path] and is_users(path)}


def written_since(moment: float) -> Iterator[str]:
    """The files near the working directory that are newer than that."""
    folders, room = [os.getcwd()], _MOST_SEARCHED
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (room := room - 1) < 0:
                    return
                if entry.is_dir(follow_symlinks=False):
                    folders += [entry.path] * is_users(os.path.join(entry.path, ""))
                elif entry.stat().st_mtime >= moment and is_users(entry.path):
                    yield entry.path
