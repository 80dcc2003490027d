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
_IMPLICIT = re.compile(r"__\w+__|forward|setup")
_DRAWS = re.compile(r"rand\w*|(\w+_)?normal|uniform|integers|choice|binomial|poisson|gauss")


def calls(trees: list[ast.AST], classes: Collection[ast.ClassDef]) -> Iterator[ast.Call]:
    """Those in a statement, which is the first tree, and in the functions that it reaches."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    loops = [
        each for each in nodes if isinstance(each, syntax.LOOPS) or hasattr(each, "generators")
    ]
    every = [node for node in nodes if isinstance(node, ast.Call)]
    sets = {each.name for each in classes if _is_a_data_set(each)}
    yield from (call for call in every if syntax.callee(call) in sets)
    # A value may bring functions along that the statement does not call. Python calls the others.
    starts = [
        trees[0],
        *(each for each in nodes if _IMPLICIT.fullmatch(getattr(each, "name", None) or "")),
    ]
    # What a loop calls draws a batch, and not the data set.
    once = _called(starts, nodes) - _called(loops, nodes)
    functions = [tree for tree in trees if isinstance(tree, ast.FunctionDef) and tree.name in once]
    trainers = list(filter(_trains, functions))
    makers = {each.name: each for each in functions if each not in trainers}
    lines = [(trees[0], set[str]())]
    lines += [(line, names) for f in functions for names in [_trained(f)] for line in f.body]
    for line, trained in lines:
        if isinstance(line, ast.Assign) and type(call := line.value) is ast.Call:
            maker, bound = makers.get(syntax.callee(call)), Code(line).binds
            if maker and _has_both(bound):  # one that also gives the model is taken apart
                yield from _drawn_in(maker, gives_both=True) if bound & trained else [call]
    for trainer in trainers:
        yield from _drawn_in(trainer)


def _called(starts: list[ast.AST], nodes: list[ast.AST]) -> set[str]:
    """The names that those call, also by way of the functions among the nodes."""
    functions, found = [each for each in nodes if isinstance(each, ast.FunctionDef)], set[str]()
    for each in starts:
        new = {syntax.callee(n) for n in ast.walk(each) if isinstance(n, ast.Call)} - found
        found |= new
        starts += [function for function in functions if function.name in new]
    return found


def _is_a_data_set(cls: ast.ClassDef) -> bool:
    methods = {getattr(each, "name", "") for each in cls.body}
    is_a_model = methods & {"forward", "fit", "__call__"}
    return "dataset" in cls.name.lower() or ("__getitem__" in methods and not is_a_model)


def _trains(function: ast.FunctionDef) -> bool:
    effects = Effects.alone(function.body)
    return bool(updates(effects) or {"fit", "backward"} & set(map(syntax.callee, effects.calls)))


def _trained(function: ast.FunctionDef) -> set[str]:
    """The names of what it updates in a loop, or takes the parameters of."""
    effects = Effects.alone(function.body)
    models = (syntax.base(call) for call in effects.calls if syntax.callee(call) == "parameters")
    return set(map(syntax.root, (*updates(effects), *models)))


def _has_both(names: Collection[str]) -> bool:
    """Whether they name inputs and labels. Either alone may be what a model starts from, or gives."""
    return any(map(_INPUTS.fullmatch, names)) and any(map(_LABELS.fullmatch, names))


def _drawn_in(function: ast.FunctionDef, gives_both: bool = False) -> Iterator[ast.Call]:
    """The draws for a function's inputs and labels, and for what the labels are worked out from."""
    trained = _trained(function)
    lines = [Code(line) for line in function.body if isinstance(line, ast.Assign)]
    names = {name for line in lines for name in line.binds} - trained
    wanted = set(filter(_LABELS.fullmatch, names))
    for line in reversed(lines) if gives_both or _has_both(names) else ():
        has_weights = any(k.arg == "requires_grad" for call in line.calls for k in call.keywords)
        is_input = any(map(_INPUTS.fullmatch, line.binds))
        if (line.binds & wanted or is_input) and not (line.binds & trained or has_weights):
            yield from (call for call in line.calls if _DRAWS.fullmatch(syntax.callee(call)))
            # Not the rows that it picks, as for a bootstrap, nor a model's random features.
            wanted.update(() if is_input or line.has_subscript else map(syntax.root, line.reads))
