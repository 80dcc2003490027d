"""The places where code gives a value a name, though no variable of the notebook has it."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..planning.steps import Step
from ..reading import syntax
from ..reading.syntax import Function, leaf
from .signatures import Signatures


class Site(NamedTuple):
    step: Step
    shown: ast.AST  # what a message quotes
    value: ast.expr | None  # None where the call leaves it to a default
    keyword: str = ""  # that such a call is to be given
    function: Function | None = None  # whose default it is

    def quote(self) -> str:
        return self.step.source.quote(self.shown)

    def fill(self, make: Callable[[ast.expr], ast.expr], default: object = None) -> None:
        """Edit the step, so that it has what `make` makes of the value."""
        if self.value:
            return self.step.edit(self.value, lambda old: ast.copy_location(make(old), old))

        def add_keyword(call: ast.Call) -> ast.Call:
            value = make(ast.Constant(default))  # type: ignore[arg-type]
            if spread := next((each for each in call.keywords[::-1] if not each.arg), None):
                spread.value = ast.Dict([None, ast.Constant(self.keyword)], [spread.value, value])
            else:
                call.keywords.append(ast.keyword(self.keyword, value))
            return call

        self.step.edit(self.shown, add_keyword)


def mentions(node: ast.AST | None, name: str) -> bool:
    parts = ast.walk(node) if node else ()
    return any(name in (getattr(n, k, None) for k in ("id", "attr", "value")) for n in parts)


def written(step: Step, name: str, signatures: Signatures) -> Iterator[Site]:
    """Each place in a step that gives that name a value, whether or not it only passes one on."""
    top = set(syntax.flattened([step.node]))
    for node in ast.walk(step.node):
        is_variable = node in top and name in dict(syntax.assignments(node))
        for word, value in () if is_variable else syntax.named_values(node):
            if word == name and value and not (type(node) is ast.Assign and syntax.is_size(value)):
                yield Site(
                    step, value if isinstance(node, ast.Dict) and _is_long(node) else node, value
                )
        if isinstance(node, syntax.FUNCTIONS) and (default := syntax.defaults(node).get(name)):
            yield Site(step, node, default, function=node)
        if isinstance(node, ast.Call):
            yield from _in_call(step, node, name, signatures)


def _is_long(node: ast.expr) -> bool:
    return node.end_lineno != node.lineno


def _in_call(step: Step, call: ast.Call, name: str, signatures: Signatures) -> Iterator[Site]:
    if is_option(call, name):
        default = next((each.value for each in call.keywords if each.arg == "default"), None)
        yield Site(step, call, default, "default")
    elif signature := signatures.of(call):
        for word, value in signature.given(call):
            is_plain = syntax.is_literal(value) or (signature.function and syntax.dotted(value))
            if word == name and is_plain and value in call.args:
                yield Site(step, call, value)
        is_users = not (signature.is_installed or signature.function)
        is_imported = getattr(signatures.callee(call), "__module__", "__main__") != "__main__"
        if is_users and is_imported and signature.lacks(call, name):
            yield Site(step, call, None, name)


def is_option(node: ast.AST, name: str) -> bool:
    """Whether it declares a command line's option of that name."""
    if not (isinstance(node, ast.Call) and syntax.callee(node) == "add_argument"):
        return False
    words = (str(getattr(each, "value", "")) for each in syntax.arguments(node)[:2])
    return name in (word.lstrip("-").replace("-", "_") for word in words)


def find(steps: list[Step], name: str, signatures: Signatures) -> list[Site]:
    """The places that choose a value for that name."""
    found = [place for step in steps for place in written(step, name, signatures)]
    nodes = [node for step in steps for node in ast.walk(step.node)] if found else []
    made = (_as_called(node, nodes) for node in nodes if isinstance(node, ast.Call))
    calls = [(call, signature) for call in made if (signature := signatures.of(call))]
    pairs = [pair for node in nodes for pair in syntax.named_values(node)]
    pairs += [pair for call, each in calls if each.function for pair in each.given(call)]
    carriers = {word for word, value in pairs if mentions(value, name)} | {name}

    def is_overridden(place: Site) -> bool:
        """Whether it is the default of a function or a class, and each call gives another value."""
        owner = place.step.node
        is_field = isinstance(owner, ast.ClassDef) and place.shown in owner.body
        callers = [
            dict(each.given(call))
            for call, each in calls
            if (place.function and each.function is place.function)
            or (is_field and syntax.callee(call) == getattr(owner, "name", ""))
        ]
        return bool(callers) and all(name in given for given in callers)

    def passes_on(value: ast.expr | None) -> bool:
        return mentions(value, name) or leaf(syntax.dotted(value)) in carriers

    return [place for place in found if not (passes_on(place.value) or is_overridden(place))]


def left_to_default(steps: list[Step], name: str, signatures: Signatures) -> list[Site]:
    """The calls that make or fit a library's object, and write no value for that parameter."""
    calls = ((s, node) for s in steps for node in ast.walk(s.node) if isinstance(node, ast.Call))
    return [
        Site(step, call, None, name)
        for step, call in calls
        if syntax.callee(call) == "fit" or isinstance(signatures.callee(call), type)
        if (signature := signatures.of(call)) and signature.can_be_given(call, name)
    ]


def _as_called(call: ast.Call, nodes: list[ast.AST]) -> ast.Call:
    """The call itself, or the one that `partial` prepares if nothing else names its function."""
    name = syntax.callee(call) == "partial" and call.args and syntax.dotted(call.args[0])
    is_only_use = name and sum(syntax.dotted(node) == name for node in nodes) == 1
    return ast.Call(call.args[0], call.args[1:], call.keywords) if is_only_use else call


def flags(steps: Iterable[Step], name: str) -> Iterator[str]:
    """Each place where a command, or a list of arguments, has a value of its own, as in `--lr 0.1`."""
    option = f"--?{re.escape(leaf(name)).replace('_', '[-_]')}"
    pattern = re.compile(rf"(?<!\S){option}[= ]+[^\s{{}}$]+(?!\S)", re.IGNORECASE)
    for step in steps:
        for node in ast.walk(step.node):
            text = ""
            if isinstance(node, ast.Call) and syntax.base(node) == "get_ipython" and node.args:
                text = str(getattr(node.args[-1], "value", ""))
            elif isinstance(node, ast.List):
                text = " ".join(str(getattr(each, "value", "$")) for each in node.elts)
            for found in pattern.finditer(text):
                yield f"`{found[0]}` on line {getattr(node, 'lineno', 1)} of {step.source.label}"


def words(steps: Iterable[Step]) -> set[str]:
    """The names that some place has."""
    nodes = [node for step in steps for node in ast.walk(step.node)]
    found = {word for node in nodes for word, _ in syntax.named_values(node)}
    return found.union(*(syntax.defaults(n) for n in nodes if isinstance(n, syntax.FUNCTIONS)))
