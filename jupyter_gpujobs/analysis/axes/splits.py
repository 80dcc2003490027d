"""Telling a split of the data from an epoch's shuffle: code that splits takes a part and the rest."""

import ast
import re
from collections.abc import Iterable, Iterator

from ..reading import syntax

_DRAWS_ROWS = {
    "permutation",
    "randperm",
    "shuffle",
    "choice",
    "sample",
    "rand",
    "random",
    "uniform",
}
# Those that give data for good, even inside code that trains.
_SPLITS = re.compile(
    r"(random|train_\w+)_split|split_data\w*"
    r"|(get|load|make|build|prepare|create)(?!.*(model|net)\w*loader)_?\w*(data(sets?)?|loaders?)"
)
_HELD_OUT = re.compile(
    r"(?i)(\w*_|[xy])?(va|val|valid|validation|dev|te|test|hold_?out|folds?)(_\w*)?"
)
_TAKES_THE_REST = {"setdiff1d", "delete", "drop", "difference", "isin"}
_CUTS, _JOINS = {"split", "array_split", "tensor_split"}, {"concatenate", "hstack", "cat", "concat"}
_KEEPS_ORDER = {"list", "tolist", "array", "reset_index", "to_numpy", "numpy", *_CUTS}


def is_split(call: ast.Call, code: list[ast.AST], is_of_data: bool = False) -> bool:
    """Whether a call in that code splits data, in a statement that may be known only to make data.

    Training also takes a part and the rest, for a mask or a crossover, so there a name has to agree.
    """
    if syntax.callee(call) not in _DRAWS_ROWS:
        return bool(_SPLITS.fullmatch(syntax.callee(call)))
    signs = set(_signs(call, code))
    is_subset = any(each.arg in ("replace", "frac") for each in call.keywords)
    has_both = "rest" in signs or {"head", "tail"} <= signs
    if is_of_data:
        return has_both or "cut" in signs
    is_in_splitter = any(re.search("split|fold", getattr(each, "name", "")) for each in code)
    return (has_both and is_in_splitter) or ((has_both or is_subset) and "held out" in signs)


def _signs(call: ast.Call, code: Iterable[ast.AST]) -> Iterator[str]:
    """What is done with the rows that the call draws, for as long as a variable has them."""
    nodes = [node for tree in code for node in ast.walk(tree) if hasattr(node, "lineno")]
    shuffled = call.args[:1] * (syntax.callee(call) == "shuffle")
    names, in_parts = set(map(syntax.dotted, shuffled)) - {""}, False

    def has_rows(node: ast.AST | None) -> bool:
        match node:
            case ast.Compare(left):
                return has_rows(left)
            case ast.Attribute(value, "index" | "values"):
                return has_rows(value)
            case ast.Subscript(_, index):  # as in `x[order]`
                return has_rows(index)
            case ast.Call(func, args) if node is not call:
                given = [*args[:1], getattr(func, "value", None)]
                return syntax.callee(node) in _KEEPS_ORDER and any(map(has_rows, given))
        return node is call or syntax.dotted(node) in names

    lines = (line for line in nodes if isinstance(line, ast.Assign))
    used_up = {
        v for line in lines for k, v in syntax.assignments(line) if v and syntax.base(v) == k
    }
    for node in sorted((each for each in nodes if _end(each) >= _end(call)), key=_order):
        match node:
            case ast.Subscript(_, ast.Slice()) if node in used_up:
                continue  # as `batch, order = order[:n], order[n:]` does
            case ast.Subscript(value, ast.Slice(lower, upper)) if has_rows(value):
                is_shift = any(ast.unparse(end) in ("1", "-1") for end in (lower, upper) if end)
                yield "cut"
                yield from [] if is_shift else ["head"] * (not lower) + ["tail"] * (not upper)
            case ast.Subscript(_, ast.UnaryOp(ast.Invert(), mask), ast.Load()) if has_rows(mask):
                yield "rest"
            case ast.Call(_, [ast.UnaryOp(ast.Invert(), mask)]) if has_rows(mask):
                yield from ["rest"] * (syntax.callee(node) in ("where", "nonzero", "flatnonzero"))
            case ast.Call() if (name := syntax.callee(node)) in _CUTS and has_rows(node):
                in_parts = True
                yield from ["rest"] * any(type(each) is ast.List for each in node.args[1:])
            case ast.Call() if name in _TAKES_THE_REST or (in_parts and name in _JOINS):
                given = (part for each in syntax.arguments(node) for part in ast.walk(each))
                yield from ["rest"] * any(map(has_rows, given))
            case ast.Call(_, [added]) if _HELD_OUT.fullmatch(syntax.root(syntax.lengthened(node))):
                yield from ["held out"] * any(map(has_rows, ast.walk(added)))
            case ast.Assign() | ast.AugAssign():
                is_named = any(_HELD_OUT.fullmatch(each) for each, _ in syntax.assignments(node))
                yield from ["held out"] * (is_named and any(map(has_rows, ast.walk(node.value))))
                for target, assigned in syntax.assignments(node):
                    names = names | {target} if has_rows(assigned) else names - {target}


def _end(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def _order(node: ast.AST) -> tuple[tuple[int, int], bool]:
    return _end(node), isinstance(node, ast.stmt)
