"""Where in the user's source a running job is: inside which loops, and whether at its last line."""

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from ..analysis.modules.origins import is_installed_path
from ..analysis.reading import syntax


def is_users(frame: FrameType) -> bool:
    name = frame.f_code.co_filename
    return not (is_installed_path(name) or name.startswith(("<frozen", "<string")))


def user_frames() -> list[FrameType]:
    """The frames of the user's own code that lead here, outermost first."""
    frames, frame = [], sys._getframe(1)
    while True:
        if is_users(frame):
            frames.append(frame)
        if not frame.f_back:
            return frames[::-1]
        frame = frame.f_back


@functools.lru_cache(maxsize=64)
def _tree(filename: str) -> ast.Module:
    return syntax.parsed("".join(linecache.getlines(filename)))


@functools.lru_cache(maxsize=256)
def _statements(code: CodeType, filename: str) -> list[ast.stmt]:
    tree = _tree(filename)
    for node in ast.walk(tree) if code.co_name != "<module>" else ():
        if isinstance(node, syntax.FUNCTIONS) and node.name == code.co_name:
            lines = [each.lineno for each in (node, *node.decorator_list)]
            if code.co_firstlineno in lines:
                return node.body
    return tree.body if code.co_name == "<module>" else []


def _enclosing(frame: FrameType, line: int) -> Iterator[tuple[ast.stmt, bool]]:
    """The statements that hold the line, outermost first, and whether each ends its block."""
    blocks = [_statements(frame.f_code, frame.f_code.co_filename)]
    for block in blocks:
        for node in block:
            if node.lineno <= line <= (node.end_lineno or 0):
                yield node, node is block[-1]
                blocks += [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
                blocks += [each.body for each in getattr(node, "handlers", ())]


def is_at_end(places: list[tuple[FrameType, int]]) -> bool:
    """Whether no statement comes after any of these lines, in its function or its cell."""
    last = [[is_last for _, is_last in _enclosing(frame, line)] for frame, line in places]
    return all(all(each) for each in last)


def loops() -> Iterator[tuple[ast.stmt, tuple[int, int] | None]]:
    """The user's loops around this call, each with its round and their number, if those are known."""
    for frame in user_frames():
        for node, _ in _enclosing(frame, line := frame.f_lineno):
            if isinstance(node, ast.For | ast.While):
                header = node.iter if isinstance(node, ast.For) else node.test
                if (header.end_lineno or 0) < line <= (node.body[-1].end_lineno or 0):
                    yield node, _position(node, frame) if isinstance(node, ast.For) else None


def _position(loop: ast.For, frame: FrameType) -> tuple[int, int] | None:
    calls = [ast.unparse(each.func) for each in ast.walk(loop.iter) if isinstance(each, ast.Call)]
    if not {"range", "len"}.issuperset(calls):  # anything else may have an effect
        return None
    variables: Any = frame.f_locals
    try:
        rounds, now = eval(
            ast.unparse(ast.Tuple([loop.iter, loop.target])), frame.f_globals, variables
        )
        is_plain = type(rounds) in (range, list, tuple) and type(now) in (int, float, str)
        return (rounds.index(now), len(rounds)) if is_plain else None
    except Exception:
        return None
    finally:
        if type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            variables.clear()  # only a copy, which would keep alive what the function deletes
