"""The environment's variables and the numerical libraries' settings, as Run All would have them.

A job starts with the kernel's, less what a trial set, or a branch that the job decides for itself.
"""

import ast
import re
from collections.abc import Collection, Iterator

from ..observing import surroundings
from ..observing.record import Record
from ..observing.statements import Statement
from ..observing.surroundings import Setting, Settings, Surroundings
from ..reading import files, syntax
from ..reading.effects import ENVIRONMENT, Effects
from ..snapshots import Has
from .steps import Level
from .values import Visit

_SETS_VARIABLES = re.compile(r"environ(\.update|\.setdefault)?$|putenv|dotenv|^%(set_)?env$")


class Variables:
    """Follows the environment from one step to the next."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._assigned: Settings = {}

    def follow(self, visit: Visit, statement: Statement) -> None:
        visit.variables, then = self._assigned, statement.surroundings
        stale = [k for (_, k), v in visit.variables.items() if then and then.variable(k) != v]
        if stale and _variables_read(self._record, visit.effects, stale):
            visit.level = Level.DIFFERS
        if own := {k: v for k, (_, v) in statement.settings.items() if k[0] == ENVIRONMENT}:
            self._assigned = self._assigned | own


def _variables_read(record: Record, effects: Effects, names: Collection[str]) -> set[str]:
    """Those of the environment's that a statement, or a local module that it uses, may read."""
    code = record.watch.editions.code(effects.scope.packages) if names else []
    readers = (each for each in code if each.names & {"environ", "getenv"})
    in_modules = (set(each.strings) - each.keys_written for each in readers)
    return surroundings.words(effects).union(*in_modules).intersection(names) if names else set()


def undone(
    record: Record, kept: Collection[Statement], open_: Collection[Statement], read: list[Effects]
) -> Settings:
    """The values that a job must start with in place of the kernel's.

    `kept` are the notebook's statements, `open_` those whose branches a job decides, and `read` is
    what a job runs.
    """
    if not (changers := [each for each in record.statements if each.settings]):
        return {}
    # A line that is run again finds its work done, so its earlier run has to tell.
    shapes = set(map(_shape, changers))  # which spares dumping every statement
    near = (each for each in kept if _shape(each) in shapes)
    twins = {ast.dump(each.code.node): each for each in near}
    found: dict[Setting, tuple[object, bool]] = {}  # each with whether the notebook lacks its line
    for statement in record.statements:
        if statement in kept and statement not in open_:
            strays = [key for key, (_, is_stray) in found.items() if is_stray]
            for key in (key for key in strays if _may_set(record, statement, key)):
                del found[key]
        twin = twins.get(ast.dump(statement.code.node)) if statement.settings else None
        for key, (before, after) in statement.settings.items():
            if twin and twin not in open_:
                found.pop(key, None)
            elif before != after:
                found.setdefault(key, (before, not twin))
    # A variable that only libraries read stays, as it may be what keeps one offline.
    names = {name for library, name in found if library == ENVIRONMENT}
    names -= {name for effects in read for name in _variables_read(record, effects, names)}
    return {key: value for key, (value, _) in found.items() if key[1] not in names}


def _shape(statement: Statement) -> object:
    return *statement.code.reads, *sorted(statement.code.stores)


def _may_set(record: Record, statement: Statement, setting: Setting) -> bool:
    """Whether it may have given a setting the value that this had already."""
    library, actor = setting[0], statement.actor
    code = record.watch.editions.code(statement.effects.scope.packages)
    if library == ENVIRONMENT:
        codes = statement.effects.called
        edits = (*(p for c in codes for p in c.edits), *map(_named_by, statement.effects.calls))
        return any(map(_SETS_VARIABLES.search, edits)) or any(c.sets_environment for c in code)
    return bool(actor and library in actor.aims and (actor.sets or actor.stored or code))


def _named_by(call: ast.Call) -> str:
    return f"%{found[0]}" if (found := syntax.magic(call)) else syntax.dotted(call.func)


def changes(
    record: Record, effects: Effects, then: Surroundings, assigned: Settings, skipped: Settings
) -> Iterator[str]:
    """What a statement depends on, and a job would not have as Run All does, for people to read.

    `then` is what it ran in, `assigned` what the cells above it set, and `skipped` is taken care of.
    """
    later = surroundings.now(then)
    if then.folder != later.folder and any(map(files.is_read_by, effects.calls)):
        yield "the working directory"
    wanted = {key: then.variable(key) for key in then.unlike(later)} | {
        k: v for (_, k), v in assigned.items()
    }
    keys = {
        k for k, v in wanted.items() if v != later.variable(k) and (ENVIRONMENT, k) not in skipped
    }
    read = _variables_read(
        record, effects, keys if effects.calls or not effects.scope.code.imports else ()
    )
    yield from (f"the environment variable {key}" for key in sorted(read))
    learns = any(each.snapshot.has & Has.LEARNER for each in effects.scope.bindings.values())
    if learns or (effects.acts() and "torch" in effects.scope.packages):
        for name, value in then.torch.items():
            if later.torch.get(name) != value and ("torch", name) not in skipped:
                yield f"PyTorch's {'grad mode' if 'grad' in name else 'default dtype'}"
