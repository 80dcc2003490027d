"""What a step might change in a job, though it did not when it ran."""

from collections.abc import Mapping

from ..observing.record import Record
from ..observing.timeline import Timeline
from ..reading import local_functions
from ..reading.effects import ENVIRONMENT
from ..reading.syntax import root
from ..snapshots import name_of
from . import packages, unseen
from .steps import Level, Step
from .values import Version, Visit


def of(
    step: Step,
    visit: Visit,
    names: Mapping[str, Version],
    record: Record,
    timeline: Timeline,
    *,
    has_changed: bool,
    is_survey: bool,
) -> set[str]:
    """Their paths. `has_changed` says that the step was seen to change something."""
    assert step.statement
    effects, code = visit.effects, step.code
    if step.statement.run.is_sweep and not step.statement.can_run:
        return set()
    statement, said, found = step.statement, set[str](), set[str]()
    if not effects.only_computes:
        said = effects.changes(by_libraries=not has_changed or code.has_branch)
        given = effects.given_to_modules()
        # Its name says nothing of a module's function: `log_transform` is no logger.
        given.update(
            local_functions.given(effects, record.known.namespace, lambda e: e.plain_changes)
        )
        found = said | {p for p in given if effects.scope.snapshot(root(p)).identity}
    suspected = effects.learners_in_branches()
    # Not in a survey, since a mere suspicion should not decide where an axis lands.
    if visit.level is Level.DIFFERS and not is_survey:
        had_no_items = statement.had_no_items and not has_changed
        suspected |= unseen.within_reach(effects, visit.differs, had_no_items, statement.made)
    is_a_save = suspected and statement.is_a_save(effects)
    found |= unseen.generators_among(effects.scope, suspected) if is_a_save else suspected
    if visit.level is Level.DIFFERS:  # a module may compute with another's settings on import
        found |= packages.loaded_by(record, code)
    found |= set(map(name_of, statement.actor.sets if statement.actor else ()))
    # A call that gives back what it was given, as `net.to(dtype)` does, works in place.
    made = {each.identity for each in statement.made.values() if each and code.calls} - {0}
    read = effects.scope.bindings.keys() & names.keys()
    found |= {name for name in read if names[name].snapshot.identity in made}
    if visit.level is Level.DIFFERS:  # an earlier run of the line may have done its work
        found |= timeline.changed_by(code.node, read)
    if found and not code.has_branch and statement.is_a_save(effects):
        return {*code.stores, *code.edits, *(said & {ENVIRONMENT})}
    return found
