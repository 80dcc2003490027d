"""The calls that make a data set in the midst of code that trains, as `X, y = spirals()` does."""

import ast
import re
from collections.abc import Collection, Iterator

from ..reading import syntax
from ..reading.code import Code
from ..reading.effects import Effects
from ..reading.updates import updates

_PART = "(_?(tr|train|val|valid|te|test))?"
_INPUTS, _LABELS = re.compile(f"[xX]{_PART}|inputs"), re.compile(f"[yY]{_PART}|labels|targets")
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
    functions = [tree for tree in trees if isinstance(tree, ast.FunctionDef) and tree.name in once]
    trainers = list(filter(_trains, functions))
    makers = {each.name for each in functions if each not in trainers}
    for line in (trees[0], *(line for each in functions for line in each.body)):
        if isinstance(line, ast.Assign) and type(call := line.value) is ast.Call:
            yield from [call] * (syntax.callee(call) in makers and _has_both(Code(line).binds))
    for each in trainers:
        yield from _drawn_in(each)


def _is_a_data_set(cls: ast.ClassDef) -> bool:
    methods = {getattr(each, "name", "") for each in cls.body}
    is_a_model = methods & {"forward", "fit", "__call__"}
    return "dataset" in cls.name.lower() or ("__getitem__" in methods and not is_a_model)


def _trains(function: ast.FunctionDef) -> bool:
    effects = Effects.alone(function.body)
    return bool(updates(effects) or {"fit", "backward"} & set(map(syntax.callee, effects.calls)))


def _has_both(names: Collection[str]) -> bool:
    """Whether they name inputs and labels. Either alone may be what a model starts from, or gives."""
    return any(map(_INPUTS.fullmatch, names)) and any(map(_LABELS.fullmatch, names))


def _drawn_in(function: ast.FunctionDef) -> Iterator[ast.Call]:
    """The draws for a function's inputs and labels, and for what the labels are worked out from."""
    trained = set(map(syntax.root, updates(Effects.alone(function.body))))
    lines = [Code(line) for line in function.body if isinstance(line, ast.Assign)]
    names = {name for line in lines for name in line.binds} - trained
    wanted = set(filter(_LABELS.fullmatch, names))
    for line in reversed(lines) if _has_both(names) else ():
        has_weights = any(k.arg == "requires_grad" for call in line.calls for k in call.keywords)
        is_input = any(map(_INPUTS.fullmatch, line.binds))
        if (line.binds & wanted or is_input) and not (line.binds & trained or has_weights):
            yield from (call for call in line.calls if _DRAWS.fullmatch(syntax.callee(call)))
            # Not the rows that it picks, as for a bootstrap, nor a model's random features.
            wanted.update(() if is_input or line.has_subscript else map(syntax.root, line.reads))
