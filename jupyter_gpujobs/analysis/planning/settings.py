"""The numerical libraries' settings as Run All would have them, and what a job cannot have so.

A job starts with the kernel's, less what a trial set, or a branch that the job decides for itself.
"""

import ast
from collections.abc import Collection, Iterator

from ..observing import surroundings
from ..observing.record import Record
from ..observing.statements import Statement
from ..observing.surroundings import Setting, SettingValues, Surroundings, Variables
from ..reading import files
from ..reading.effects import ENVIRONMENT, Effects
from ..snapshots import Has
from .environment import named_by


def undone(
    record: Record, kept: Collection[Statement], open_: Collection[Statement]
) -> SettingValues:
    """The values that a job must start with in place of the kernel's.

    `kept` are the notebook's statements, and `open_` those whose branches a job decides.
    """
    if not (changers := [each for each in record.statements if each.settings]):
        return {}
    # A line that is run again finds its work done, so its earlier run has to tell.
    shapes = {each.code.shape for each in changers}
    twins = {ast.dump(each.code.node): each for each in kept if each.code.shape in shapes}
    found: dict[Setting, tuple[object, bool]] = {}  # each with whether the notebook lacks its line
    for statement in record.statements:
        if statement in kept and statement not in open_:
            strays = [key for key, (_, is_stray) in found.items() if is_stray]
            for key in (key for key in strays if _may_set(record, statement, key[0])):
                del found[key]
        twin = twins.get(ast.dump(statement.code.node)) if statement.settings else None
        for key, (before, _) in statement.settings.items():
            if twin and twin not in open_:
                found.pop(key, None)
            else:
                found.setdefault(key, (before, not twin))
    return {key: value for key, (value, _) in found.items()}


def _may_set(record: Record, statement: Statement, library: str) -> bool:
    """Whether it may have given one of the library's settings the value that this had already."""
    actor, code = statement.actor, record.watch.editions.code(statement.effects.scope.packages)
    return bool(actor and library in actor.aims and (actor.sets or actor.stored or code))


def changes(
    record: Record,
    effects: Effects,
    then: Surroundings,
    assigned: Variables,
    skipped: SettingValues,
) -> Iterator[str]:
    """What a statement depends on, and a job would not have as Run All does, for people to read.

    `then` is what it ran in, `assigned` what the cells above it set, and `skipped` is taken care of.
    """
    later = surroundings.now(then)
    if then.folder != later.folder and any(map(files.is_read_by, effects.calls)):
        yield "the working directory"
    wanted = {key: then.variable(key) for key in then.unlike(later)} | assigned
    keys = {
        k for k, v in wanted.items() if v != later.variable(k) and (ENVIRONMENT, k) not in skipped
    }
    read = named_by(
        record, effects, keys if effects.calls or not effects.scope.code.imports else ()
    )
    yield from (f"the environment variable {key}" for key in sorted(read))
    learns = any(each.snapshot.has & Has.LEARNER for each in effects.scope.bindings.values())
    if learns or (effects.acts() and "torch" in effects.scope.packages):
        for name, value in then.torch.items():
            if later.torch.get(name) != value and ("torch", name) not in skipped:
                yield f"PyTorch's {'grad mode' if 'grad' in name else 'default dtype'}"
