"""The parts of a statement that may run only in a job, so that the record says nothing of them."""

import ast
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from ..observing.statements import Statement
from ..observing.ties import Ties
from ..reading import syntax
from ..reading.code import Code
from ..reading.effects import Effects
from ..reading.scope import Scope
from ..snapshots import Has
from .values import Visit

Differs = Callable[[str], bool]  # whether a path has another value in a job


def within_reach(
    effects: Effects, differs: Differs, had_no_items: bool, made: Collection[str]
) -> set[str]:
    """The names of the objects that those parts could change.

    `had_no_items` says that the statement had nothing to go through, and so all of it is unseen.
    `made` are the names that it was seen to bind or change.
    """
    scope, moving = effects.scope, Has.CHANGED_BY_USE | Has.ITERATOR
    # These change by being used, and by as much as the swept value says.
    found = {name for name, each in scope.bindings.items() if each.snapshot.has & moving}
    found = found if found and (scope.code.binds or _acts(scope)) else set()
    calls = scope.code.calls
    options = [k.value for call in calls for k in call.keywords if k.arg in ("inplace", "copy")]
    if (had_no_items and _acts(scope)) or (
        options and any(map(differs, _part(scope, options).paths))
    ):
        found |= _objects(scope)
    elif (unseen := _decided(scope, differs)) and _acts(unseen):
        # Not a class that a branch chooses, which would make suspects of all its instances.
        found |= _objects(unseen, Has.CLASS)
    if given := [each for line in _skipped(effects, made) for each in _given_away(effects, line)]:
        found |= _objects(_part(scope, given), Has.CLASS)
    return generators_among(scope, found) if found and effects.plots() else found


def generators_among(scope: Scope, names: set[str]) -> set[str]:
    """The names of random generators. A plot or a save runs again on suspicion only for those."""
    return {n for n in names if scope.snapshot(n).has == Has.GENERATOR | Has.CHANGED_BY_USE}


def choices(
    statement: Statement,
    visit: Visit,
    ties: Ties,
    shared: set[str],
    near: set[str],
    is_survey: bool,
) -> Iterator[tuple[str, set[str]]]:
    """Each name that a step makes, with those whose objects it may choose for that in a job.

    `shared` are the objects that it read, and `near` those that were tied to them.
    """
    effects, scope = visit.effects, visit.effects.scope
    is_choice = scope.code.has_branch or not statement.is_observed
    is_choice |= any(each.arg == "key" for call in scope.code.calls for each in call.keywords)
    returned = ties.around(shared & effects.returned())
    for name in statement.bound if scope.code.has_subscript or is_choice or returned else ():
        # What has rows of one list may have them of any, if it takes a slice of that.
        is_mixed = ties[name] and any(type(n) is ast.Slice for n in ast.walk(scope.code.node))
        yield name, near if is_choice or is_mixed else ties.around(ties[name]) | returned
    if not is_survey:
        unseen = scope if statement.had_no_items else _decided(scope, visit.differs)
        if unseen and (held := ties.around(_objects(unseen, Has.CLASS))):
            yield from ((name, held) for name in visit.outputs)


def _acts(scope: Scope) -> bool:
    return bool(scope.functions) or Effects(scope).acts()


def _objects(scope: Scope, without: int = 0) -> set[str]:
    held = ((name, each.snapshot) for name, each in scope.bindings.items())
    return {name for name, each in held if each.identity and not (each.has & without or each.home)}


def _decided(scope: Scope, differs: Differs) -> Scope | None:
    """The parts that an axis decides on."""
    code = scope.code
    calls_a_result = any(type(call.func) is ast.Call for call in code.calls)
    if not (code.has_branch or code.has_loop or code.has_subscript or calls_a_result):
        return None  # which spares a walk over most statements
    tests = _tests(code.node)
    chosen = [parts for test, parts in tests if any(map(differs, _part(scope, [test]).paths))]
    return _part(scope, [part for parts in chosen for part in parts]) if chosen else None


def _skipped(effects: Effects, made: Collection[str]) -> list[ast.stmt]:
    """The lines that the statement's own course decides on, and that left no sign of having run."""
    code = effects.scope.code
    if not (code.has_branch and isinstance(code.node, ast.stmt)):
        return []
    nodes = list(syntax.flattened([code.node]))
    outputs = {line: _outputs(effects, line) for line in nodes if not syntax.blocks(line)}
    makers = Counter(name for names in outputs.values() for name in names)
    deciding = (node for node in nodes if _depends_on_its_course(node, code.binds))
    return [
        line
        for line in dict.fromkeys(syntax.flattened(deciding))
        if outputs.get(line) and not any(makers[n] == 1 and n in made for n in outputs[line])
    ]


def _depends_on_its_course(node: ast.stmt, own: set[str]) -> bool:
    """Whether what runs of a block follows from an error, a jump, or the statement's `own` names."""
    if isinstance(node, syntax.LOOPS):
        return any(isinstance(each, ast.Break | ast.Continue) for each in ast.walk(node))
    test = getattr(node, "test", None) or getattr(node, "subject", None)
    is_own = test and any(getattr(each, "id", "") in own for each in ast.walk(test))
    return bool(is_own or isinstance(node, ast.Try))


def _outputs(effects: Effects, line: ast.stmt) -> set[str]:
    code = Code(line)
    changed = (syntax.base(call) for call in code.discarded if not effects.shows(call, True))
    return code.binds.union(map(syntax.root, (*code.stores, *code.edits, *changed)))


def _given_away(effects: Effects, line: ast.stmt) -> list[ast.expr]:
    """What a line hands to libraries' functions, whose text does not say what they do with it."""
    calls = (call for call in Code(line).calls if effects.scope.module_of(call))
    return [each for call in calls for each in syntax.arguments(call)]


def _part(scope: Scope, nodes: Sequence[ast.AST]) -> Scope:
    lines = [n if isinstance(n, ast.stmt) else ast.Expr(n) for n in nodes]  # type: ignore[arg-type]
    return Scope(Code(ast.If(ast.Constant(True), lines, [])), scope.binding, scope.definitions)


def _tests(node: ast.AST) -> Iterator[tuple[ast.AST, Sequence[ast.AST]]]:
    """Each expression that decides what runs, with the code that it decides on."""
    match node:
        case ast.If(test, body, orelse) | ast.While(test, body, orelse):
            yield test, [*body, *orelse]
        case ast.IfExp(test, body, orelse):
            yield test, [body, orelse]
        case ast.BoolOp(values=values):
            yield from ((each, [*values[at:]]) for at, each in enumerate(values[:-1], 1))
        case ast.Match(subject, cases):
            yield subject, [line for case in cases for line in case.body]
        case ast.Call(func=ast.Call() | ast.Subscript() as callee):
            yield from [(callee, [node])] if _is_looked_up(callee) else ()
        case ast.Subscript(ast.List() | ast.Tuple() | ast.Dict() as options, index):
            yield index, [options]
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            yield from ((test, [node]) for each in node.generators for test in each.ifs)
    if not isinstance(node, (*syntax.FUNCTIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from _tests(child)


def _is_looked_up(callee: ast.expr) -> bool:
    """Unlike the layer in `Dense(width)(x)`, which is of one class whatever it is given."""
    return not isinstance(callee, ast.Call) or syntax.callee(callee) in ("getattr", "get", "eval")
