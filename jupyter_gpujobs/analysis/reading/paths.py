"""Finding the paths that a sweep's code names, what it does with them, and whether axes vary them."""

import ast
import fnmatch
import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...store.patterns import ANY, NamedPaths
from . import files, syntax
from .path_values import JOINS, KEEPS, OWN_TO_A_JOB, PathValues, Pattern, name_of

_LONGEST, _MOST_VALUES = 260, 1000  # characters of a path; texts of the configs
_CHECKS = {"exists", "lexists", "isdir", "isfile", "is_dir", "is_file"}
_COMMANDS = {"system", "getoutput", "popen", "run", "call", "check_call", "check_output", "Popen"}
# What these do to a file goes through Python, where a job sees it, or else they touch none.
_SEEN = {
    "open",
    "makedirs",
    "mkdir",
    "listdir",
    "walk",
    "remove",
    "unlink",
    "rmtree",
    "stat",
    "glob",
}
_SEEN |= {
    "getsize",
    "getmtime",
    "connect",
    "format",
    "append",
    "info",
    "get",
    "add_argument",
    "write",
}
_SEEN |= {
    "write_text",
    "write_bytes",
    "endswith",
    "startswith",
    "FileHandler",
    "basicConfig",
    "FileLock",
    "dict",
}
_SEEN |= JOINS | KEEPS | _COMMANDS
_DOWNLOADS = re.compile(r"download|fetch", re.I)
_LOOKS_LIKE_A_PATH = re.compile(r"[\w*]\.[A-Za-z]\w{0,11}$|[\w*]/")
_SPEAKS_OF_A_PATH = re.compile(
    r"dir|path|out|file|root|folder|save|write|dump|export|fopen|^>$|^tee$"
)


class SourceFile(NamedTuple):
    name: str
    text: str
    lines: Collection[int] | None = None  # those that a job may run; None for all


def may_name_a_path(names: Collection[str], texts: Iterable[str]) -> bool:
    """A quick look at compiled code, since parsing a large package takes seconds."""
    is_one = (len(each) < _LONGEST and _LOOKS_LIKE_A_PATH.search(each) for each in texts)
    return not (_CHECKS | {"makedirs", "mkdir", "open", "save"}).isdisjoint(names) or any(is_one)


def find(
    sources: Sequence[SourceFile],
    values: Iterable[tuple[str, str]],
    configs: Sequence[Mapping[str, object]],
    parameters: Collection[str],
    stateful: set[str],
) -> NamedPaths:
    """`values` are the texts that variables hold, by name. Each config is flat.

    `stateful` names the captured objects that a job may change.
    """
    keys, texts = {key for config in configs for key in config}, defaultdict[str, set[str]](set)
    varied = {*keys, *parameters} if len(configs) < 2 else set()  # by those that will be added
    for key in keys - varied:
        if len(distinct := {config.get(key) for config in configs}) > 1:
            varied.add(key)
        elif isinstance(text := distinct.pop(), str):
            texts[key].add(text)
    inputs = {*keys, *parameters} - texts.keys()  # a later `add` may vary any
    for name, text in (each for each in values if each[0] not in keys and len(each[1]) < _LONGEST):
        texts[name].add(text)
    nodes = [node for each in sources for node in _nodes(each.text)]
    known = PathValues(nodes, dict(texts), varied | OWN_TO_A_JOB, inputs)
    uses = _Uses(known, configs, keys, stateful | {"self"})
    for source in sources:
        for node in _nodes(source.text):
            if source.lines is None or getattr(node, "lineno", 0) in source.lines:
                uses.look(node, source.name)
    return uses.result()


@functools.lru_cache(maxsize=1024)
def _nodes(text: str) -> list[ast.AST]:
    kinds = (ast.stmt, ast.Call, ast.Dict, ast.keyword, ast.BinOp, ast.NamedExpr, ast.comprehension)
    return [node for node in ast.walk(syntax.parsed(text)) if isinstance(node, kinds)]


class _Uses:
    def __init__(
        self,
        values: PathValues,
        configs: Sequence[Mapping[str, object]],
        keys: set[str],
        stateful: set[str],
    ) -> None:
        self._stateful = stateful
        self._values, self._configs, self._keys, self._found = values, configs, keys, NamedPaths()
        self._patterns: set[Pattern] = set()
        self._written: set[str] = set()  # or at least not only looked at
        self._marking: set[ast.AST] = set()  # the calls that only leave an empty file, as a signal
        self._marks, self._filled, self._appended = set[str](), set[str](), set[str]()
        pairs = Counter(each for c in configs for each in c.items() if isinstance(each[1], str))
        self._swept = Counter({str(text): count for (_, text), count in pairs.most_common()[::-1]})
        self._tell_jobs_apart = functools.cache(self._are_distinct)

    def look(self, node: ast.AST, file: str) -> None:
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            self._marking.add(
                getattr(call.func, "value", call) if syntax.callee(call) == "close" else call
            )
        if isinstance(node, ast.Call):
            self._call(node, syntax.callee(node))
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            self._patterns |= self._values.of(node)
        elif guard := self._guard(node) or self._download(node):
            self._found.guards.setdefault(file, []).append(guard)

    def _call(self, call: ast.Call, callee: str) -> None:
        found, values = self._found, self._values
        found.uses_job_path |= callee == "current_job"
        for before, each in values.words(call.args[0]) if callee in _COMMANDS and call.args else ():
            if _is_path(each, before) and each.text[:1] != "-":
                self._add(each, [] if before in (">>", "-a") else found.handed)
        given = [(name_of(each), each) for each in call.args]
        given += [(each.arg or "", each.value) for each in call.keywords]
        if isinstance(call.func, ast.Attribute) and re.match(
            r"exists|is_|mkdir|write_|open", callee
        ):
            given.append(("", call.func.value))
        given += [("", call)] * (callee in JOINS)
        only_looks = callee in _CHECKS | JOINS | KEEPS or (
            files.is_read_by(call) and len(given) < 2
        )
        modes = (
            p.text
            for label, each in given
            if label == "mode" or callee == "open"
            for p in values.of(each)
        )
        appends = any(re.fullmatch(r"a[bt+]*", each) for each in modes)
        for label, argument in given if callee != "print" else ():
            for each in values.of(argument):
                self._appended.update([_as_path(each.text)] * appends)
                self._written.update([] if only_looks else [_as_path(each.text)])
                if not (only_looks or callee in values.functions or callee in ("remove", "unlink")):
                    is_a_mark = (
                        callee == "open" and call in self._marking and argument in call.args[:1]
                    )
                    (self._marks if is_a_mark else self._filled).add(_as_path(each.text))
                if callee in _CHECKS:
                    self._add(each, found.checked)
                elif callee in _SEEN or callee in values.functions:
                    self._add(each, [])
                elif files.is_read_by(call) or callee == "from_pretrained":
                    self._add(each, found.read)
                else:
                    self._add(each, found.handed if _is_path(each, f"{callee} {label}") else [])

    def _add(self, pattern: Pattern, kind: list[str]) -> None:
        self._patterns.add(pattern)
        text = _as_path(pattern.text)
        if text and not self._tell_jobs_apart(pattern.varies):
            kind += [text] * bool(re.search(r"\w", os.path.splitext(text)[0]))
        elif pattern.text == ANY and pattern.varies & self._keys:  # their values are the paths
            texts = {c.get(key) for c in self._configs[:_MOST_VALUES] for key in pattern.varies}
            least = 1 + (kind is self._found.handed)
            kind += (_as_path(t) for t in texts if isinstance(t, str) and self._swept[t] >= least)

    def _guard(self, node: ast.AST) -> tuple[int, int, int, bool] | None:
        """An `if` that looks whether a path exists, and may then fill it."""
        if not isinstance(node, ast.If):
            return None
        checks = [each for each in _calls([node.test]) if syntax.callee(each) in _CHECKS]
        body = [*node.body, *node.orelse]
        if checks and isinstance(node.body[-1], ast.Return):
            functions = (each for known in self._values.functions.values() for each in known)
            body = next((f.body[f.body.index(node) :] for f in functions if node in f.body), body)
        if not (checks and _calls(body)):
            return None
        in_its_name = self._values.inputs_of(checks) & self._keys
        is_alike = self._values.is_alike(body, in_its_name, self._stateful)
        return node.lineno, node.test.end_lineno or 0, body[-1].end_lineno or 0, is_alike

    def _download(self, node: ast.AST) -> tuple[int, int, int, bool] | None:
        """A call in which a library does both, as in `MNIST("data", download=True)`."""
        given: list[ast.AST] = []
        for call in _calls([node]) if isinstance(node, ast.Assign | ast.Expr | ast.Return) else ():
            words = [callee := syntax.callee(call), *(each.arg or "" for each in call.keywords)]
            if callee not in self._values.functions and _DOWNLOADS.search(" ".join(words)):
                given += [call.func, *call.args]
                given += [
                    each.value for each in call.keywords if "transform" not in (each.arg or "")
                ]
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)
        return (first, 0, last, self._values.is_alike(given, (), self._stateful)) if given else None

    def _are_distinct(self, names: frozenset[str]) -> bool:
        """Whether no two jobs agree in all of those."""
        if not names or names & OWN_TO_A_JOB:
            return bool(names)
        rows = {tuple(config.get(name) for name in names) for config in self._configs}
        return len(rows) >= len(self._configs)

    def result(self) -> NamedPaths:
        found = self._found
        for each in self._patterns:
            kind = found.particular if self._tell_jobs_apart(each.varies) else found.common
            kind.append(_as_path(each.text))
        for text, count in self._swept.most_common(_MOST_VALUES):
            (found.common if count > 1 else found.particular).append(_as_path(text))
        # As where each job reads the file that the first one writes under its own name.
        shapes = [
            each
            for each in found.particular
            if re.search(r"\w", os.path.splitext(os.path.basename(each))[0])
        ]
        anothers = {
            each for shape in shapes if ANY in shape for each in fnmatch.filter(found.common, shape)
        }
        found.common = [
            each for each in found.common if each in self._written or each not in anothers
        ]
        found.marks = sorted(self._marks - self._filled - {""})
        found.logs = sorted(self._appended.intersection(found.checked))
        for kind in (found.common, found.particular, found.handed, found.read, found.checked):
            kind[:] = sorted(set(kind) - {""})
        return found


def _calls(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    return [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)]


def _is_path(pattern: Pattern, around: str) -> bool:
    return bool(_LOOKS_LIKE_A_PATH.search(pattern.text) or _SPEAKS_OF_A_PATH.search(around.lower()))


def _as_path(text: str) -> str:
    if len(text) > _LONGEST or not text.isprintable() or re.search("://|: ", text):
        return ""
    text = re.sub(r"\*+", ANY, os.path.expanduser(text).replace(os.sep, "/"))
    return text if re.search(r"\w", text) else ""
