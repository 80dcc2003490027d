"""The hooks that keep the record, and the cells as it wants them: with `%time` lines as plain code.

A call is put before each top-level statement, which says that the one before it has ended.
Rejected: wrapping `run_code`, which would see a cell under `%%time` as one statement.
"""

import ast
import builtins
import contextlib
import copy
import functools
import linecache
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ..analysis import generators
from ..analysis.observing import record, unobserved
from ..analysis.observing.imports import when_imported
from ..analysis.observing.record import Record
from ..analysis.observing.statements import Run
from ..analysis.reading import syntax
from ..analysis.reading.code import Code
from ..analysis.reading.syntax import Source
from ..model.provenance import this_cell
from ..shipping import settings
from ..shipping.modules import watching

_MARK = "_gpujobs_statement"
_WRAPPERS = ("time", "capture")  # cell magics that run their cell's text
_FIRST_LINE = re.compile(r"\s*%%(gpu_setup|gpu_sweep)\b.*\n?")


def _quietly(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a hook's failure from the user's code. A launch then refuses, as the record has a gap."""

    @functools.wraps(hook)
    def guarded(self: "Recorder", *arguments: Any) -> Any:
        try:
            return hook(self, *arguments) if threading.get_ident() == self.thread else None
        except Exception:
            self.record.failure = self.record.failure or traceback.format_exc()
            return None

    return guarded


class Recorder:
    def __init__(self, shell: Any) -> None:
        self.shell, self.thread = shell, threading.get_ident()
        self.record = self._new_record()
        self.run: Run | None = None
        self._depth = 0  # of cells that run inside others
        self._has_begun = self._is_armed = False
        self._marks: list[tuple[ast.stmt, Source | None, int]] = []
        self._inner: tuple[Source, int] | None = (
            None  # the text under a wrapper, and its first line
        )
        self._source: Source | None = None
        self._was_reset = False

    def _new_record(self) -> Record:
        record.current = Record(self.shell.user_ns, watching.start().watch, settings.read)
        return record.current

    def begin(self) -> None:
        """Begin the record, if the cell that loaded us has not ended yet."""
        if self._has_begun:
            return
        self._has_begun, texts = True, self.shell.history_manager.input_hist_raw
        cells = [self._by_text(number, text) for number, text in enumerate(texts) if text.strip()]
        if cells and (key := this_cell()[0]):
            cells[-1][0].key, cells[-1][0].has_id = key, True
        unobserved.adopt(self.record, cells)

    def _by_text(self, number: int, text: str) -> tuple[Run, Source, list[ast.stmt]]:
        run, lines = Run(number, text, f"run {number}"), 0
        run.raised = number in getattr(self.shell.history_manager, "exceptions", ())  # IPython 9
        while found := re.match(r"\s*%%(time|capture)\b.*\n", text):
            text, lines = text[found.end() :], lines + found[0].count("\n")
        source = self.source(run, text, lines)
        return (
            run,
            source,
            [untimed(node, self.shell) for node in syntax.parsed(source.text).body],
        )

    def source(self, run: Run, text: str, lines: int) -> Source:
        """Some of a cell's text, with its lines numbered as the user sees them."""
        code = "\n" * (lines + _blank_lines(text)) + self.shell.transform_cell(text)
        name = self.shell.compile.cache(code, run.number, raw_code=f"{run.text}\n" + " " * lines)
        return Source(run.label, code, name)

    @_quietly
    def before_cell(self, info: Any) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        self.begin()
        key, text = this_cell()[0], info.raw_cell or ""
        number = len(self.shell.history_manager.input_hist_raw) - (not info.store_history)
        magic = _FIRST_LINE.match(text)
        self.run = Run(
            number,
            text[magic.end() :] if magic else text,
            key or f"run {len(self.record.runs)} at {number}",
            bool(key),
        )
        self.run.is_sweep = bool(magic and magic[1] == "gpu_sweep")
        self.record.deleted |= set(_request(self.shell).get("deletedCells") or ())
        self.record.deleted.discard(key)
        if not (key or magic):  # a set-up cell that is run again without its magic
            same = (
                r
                for r in reversed(self.record.runs)
                if r.is_setup and r.text.strip() == text.strip()
            )
            self.run.key = next(same, self.run).key
        self.record.begin_cell(self.run)
        self._is_armed, self._marks, self._source, self._inner = True, [], None, None

    @_quietly
    def after_cell(self, result: Any) -> None:
        self._depth = max(0, self._depth - 1)
        has_failed = not getattr(result, "success", False)
        if self._depth:
            if self.run and self._source is None:
                self.run.raised |= has_failed
            return
        self.begin()
        self._is_armed = False
        self._end_statement()
        self.record.end_cell()
        if self.run:
            self.run.raised |= has_failed
            self.record.note_result(self.run, getattr(result, "result", None))
        self.run = None

    @contextlib.contextmanager
    def as_own_cell(self, text: str) -> Iterator[Run]:
        """Gives the run of a set-up cell. Code that calls the magic is a cell before and after it."""
        outer = self.run
        if outer and outer.text.strip() == text.strip():
            yield outer
            return
        self.record.settle()
        self.record.end_cell()
        self.run = run = Run(outer.number if outer else 0, text, f"run {len(self.record.runs)}")
        self.record.begin_cell(run)
        run.raised = True
        try:
            yield run
            run.raised = False
        finally:
            self.record.end_cell()
            self.run = outer

    def transform(self, original: Callable[[Any], Any], tree: Any) -> Any:
        """Takes the place of the shell's `transform_ast`, which `%%time` and `%%capture` call too."""
        node = original(tree)
        if self._is_armed and threading.get_ident() == self.thread:
            source, shift = self._inner or (None, 0)
            node.body = self.marked(node.body, source, shift)
        return node

    def marked(
        self, nodes: list[ast.stmt], source: Source | None, shift: int = 0
    ) -> list[ast.stmt]:
        self._is_armed, self._inner, found = False, None, []
        for node in nodes:
            if getattr(node, "module", "") != "__future__":  # which must come first
                found.append(_mark(len(self._marks), node))
                self._marks.append((node, source, shift))
            found.append(node)
        return found

    def mark(self, number: int) -> None:
        self._mark(number, sys._getframe(1).f_code.co_filename)

    @_quietly
    def _mark(self, number: int, filename: str) -> None:
        self._end_statement()
        if not (run := self.run):
            return
        node, source, shift = self._marks[number]
        if not source:
            self._source = self._source or Source(
                run.label, "".join(linecache.getlines(filename)), filename
            )
            source = self._source
        name, _, text = syntax.magic(node) or ("", "", "")
        if text and name == "gpu_setup":
            return
        if text and name in _WRAPPERS:
            lines = shift + _blank_lines(run.text if not shift else "") + node.lineno
            self._is_armed, self._source = True, None
            self._inner = self.source(run, text, lines), lines + _blank_lines(text)
            return
        node = ast.increment_lineno(copy.deepcopy(node), shift) if shift else node
        code = Code(untimed(node, self.shell) if "run_line_magic" in source.text else node)
        self.record.definitions.add(code, source, "" if shift else filename, shift)
        self.record.begin(run, source, code)
        self._was_reset = name == "reset"

    def _end_statement(self) -> None:
        self.record.end()
        if self._was_reset and self.run and not self.record.variables():
            self.record = self._new_record()
            self.run = Run(self.run.number, self.run.text, self.run.key, self.run.has_id)
            self.record.begin_cell(self.run)
        self._was_reset = False

    def note_state(self, name: str, module: object) -> None:
        """Note a generator's first state, in case the statement that imports it also draws."""
        self.record.draws.states.setdefault(name, generators.state(name))


recorder: Recorder | None = None


def install(shell: Any) -> Recorder:
    global recorder
    if not recorder:
        recorder = Recorder(shell)
        vars(builtins)[_MARK] = recorder.mark
        # With one of `ast_transformers`, IPython would walk each cell again, at twice our cost.
        shell.transform_ast = functools.partial(recorder.transform, shell.transform_ast)
        shell.events.register("pre_run_cell", recorder.before_cell)
        shell.events.register("post_run_cell", recorder.after_cell)
        recorder.record.begin_now = recorder.begin
        for name in generators.SEEDERS.keys() - sys.modules.keys():
            when_imported(name, functools.partial(recorder.note_state, name))
    return recorder


def _mark(number: int, before: ast.stmt) -> ast.stmt:
    at: dict[str, Any] = {"lineno": before.lineno, "col_offset": 0}
    at |= {"end_lineno": before.lineno, "end_col_offset": 0}
    call = ast.Call(ast.Name(_MARK, ast.Load(), **at), [ast.Constant(number, **at)], [], **at)
    return ast.Expr(call, **at)


def untimed(node: ast.stmt, shell: Any) -> ast.stmt:
    """A statement with the code of each `%time` line in place of that line."""
    if not any(syntax.magic_name(each) == "time" for each in ast.walk(node)):
        return node
    found: ast.stmt = _Untimer(shell).visit(copy.deepcopy(node))
    return found


class _Untimer(ast.NodeTransformer):
    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def visit(self, node: ast.AST) -> Any:
        name, line, cell = syntax.magic(node) or ("", "", "")
        inner = (
            syntax.parsed(self._shell.transform_cell(line)).body
            if name == "time" and not cell
            else []
        )
        if not inner or not (isinstance(node, ast.Expr) or isinstance(inner[-1], ast.Expr)):
            return self.generic_visit(node)
        new: ast.AST = inner[0] if len(inner) == 1 else ast.If(ast.Constant(True), inner, [])
        new = new if isinstance(node, ast.Expr) else getattr(inner[-1], "value", new)
        syntax.located(new, node)
        return new


def _blank_lines(text: str) -> int:
    """How many lines IPython drops from the start of a cell."""
    return text[: len(text) - len(text.lstrip())].count("\n")


def _request(shell: Any) -> dict[str, Any]:
    request = shell.kernel.get_parent() if hasattr(shell, "kernel") else {}
    return request.get("metadata") or {}
