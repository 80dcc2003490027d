"""The calls that make a data set in the midst of code that trains, as `X, y = spirals()` does."""

import ast
import re
from collections.abc import Collection, Iterator

from ..reading import syntax
from ..reading.code import Code
from ..reading.effects import Effects
from ..reading.updates import updates

_DATA = re.compile(r"(?i)[xy](_?(tr|train|val|valid|te|test))?|data|labels|targets")
_DRAWS = re.compile(r"rand\w*|(\w+_)?normal|uniform|integers|choice|binomial|poisson|gauss")


def calls(trees: list[ast.AST], classes: Collection[ast.ClassDef]) -> Iterator[ast.Call]:
    """Those in a statement, which is the first tree, and in the functions that it reaches."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    loops = (node for node in nodes if isinstance(node, syntax.LOOPS))
    every = [node for node in nodes if isinstance(node, ast.Call)]
    sets = {each.name for each in classes if _is_a_data_set(each)}
    yield from (call for call in every if syntax.callee(call) in sets)
    # What a loop calls draws a batch, and not the data set.
    looped = {syntax.callee(n) for loop in loops for n in ast.walk(loop) if isinstance(n, ast.Call)}
    once = set(map(syntax.callee, every)) - looped
    functions = (tree for tree in trees if isinstance(tree, ast.FunctionDef))
    makers = {f.name for f in functions if f.name in once and not updates(Effects.alone(f.body))}
    for tree in trees:
        if isinstance(tree, ast.Assign):
            yield from _behind_data([tree], makers)
        elif isinstance(tree, ast.FunctionDef) and tree.name in once:
            yield from _behind_data(tree.body, makers)


def _is_a_data_set(cls: ast.ClassDef) -> bool:
    methods = {getattr(each, "name", "") for each in cls.body}
    return "dataset" in cls.name.lower() or methods & {"__getitem__", "forward", "fit"} == {
        "__getitem__"
    }


def _behind_data(lines: list[ast.stmt], makers: set[str]) -> Iterator[ast.Call]:
    """The draws, and the calls of those `makers`, that names for data come from."""
    assigned = {line: Code(line) for line in lines if isinstance(line, ast.Assign)}
    named = {name for code in assigned.values() for name in code.binds if _DATA.fullmatch(name)}
    named -= set() if "y" in named else {"x"}  # which alone is as often a start
    if not named:
        return
    trained = set(map(syntax.root, updates(Effects.alone(lines))))
    wanted = set(named)
    for line, code in reversed(assigned.items()):
        has_weights = any(k.arg == "requires_grad" for call in code.calls for k in call.keywords)
        read = set(map(syntax.root, code.reads))
        if code.binds & wanted and not (code.binds & (trained | read) or has_weights):
            wanted |= read
            yield from (call for call in code.calls if _DRAWS.fullmatch(syntax.callee(call)))
            # Labels alone may be what a model has given.
            has_inputs = code.binds <= named and any(name[0] in "xX" for name in code.binds)
            if has_inputs and type(line.value) is ast.Call and syntax.callee(line.value) in makers:
                yield line.value
