"""Sweeping a path, such as `cfg.lr`: where it is set, and where its holder must be given the value."""

import ast
import dataclasses
import itertools
from collections.abc import Collection, Iterator
from typing import Any

from ..observing.timeline import are_alike
from ..planning.steps import Step
from ..reading import syntax
from ..reading.code import PURE, Code
from ..reading.effects import Effects
from ..reading.syntax import is_within, leaf, overlap, root
from ..snapshots import DEFINITION, MISSING, variables
from . import class_fields, origin, places
from .derived import Derived, computes_with, is_update
from .places import Site
from .signatures import Signatures
from .survey import Survey

_ONLY_HOLD = {
    *(*PURE, "Namespace", "SimpleNamespace", "field"),
    *("ArgumentParser", "add_argument", "parse_args", "parse_known_args"),
}


class Settings:
    def __init__(self, survey: Survey, signatures: Signatures, keys: Collection[str]) -> None:
        self._survey, self._signatures, self._keys = survey, signatures, keys
        self._derived = Derived(survey, keys)

    def setter(self, path: str) -> Step | None:
        """The last step of the notebook to give the path its value."""
        return self.setters(path)[0]

    def setters(self, path: str) -> list[Step | None]:
        """That step, and the later ones that may overwrite the value, though they left it as it was."""
        timeline, (name, _, field) = self._survey.timeline, path.partition(".")
        later: list[Step] = []
        for step in reversed(self._survey.job.steps):
            statement = step.statement
            assert statement
            old, new = timeline.before(name, statement.serial), timeline.after[statement].get(name)
            is_named = name in statement.bound | step.code.holders or new
            if not is_named or (statement.run.is_setup and path in step.code.reads):
                continue
            had_it, is_bound = old and field in old.snapshot.fields, name in statement.bound
            is_unchanged = had_it and are_alike(old, new or old, field)
            own = [each.value for each in places.written(step, leaf(path), self._signatures)]
            is_copy = is_bound and had_it and name in map(root, step.code.reads)
            effects = self._survey.effects(step)
            if _only_updates(
                effects, path, own if is_copy else [], is_bound
            ) or _tests_before_assigning(step, path):
                later.clear()  # they keep what it has worked out
                continue
            lines = (syntax.assignments(node) for node in syntax.flattened([step.node]))
            assigned = [t for line in lines for t, _ in line if is_within(path, t) and t != name]
            is_optional = len(assigned) == 1 and syntax.blocks(step.node) and step.code.has_branch
            # As `if debug: cfg.epochs = 1` and `cfg = {**cfg, "n": 3}` do.
            if is_unchanged and ((is_optional and not is_bound) or (is_copy and not own)):
                is_decided = is_optional and self._survey.follows(step, self._keys, path)
                later = [] if is_decided else [step, *later]
                continue
            is_same_object = old and new and old.origin == new.origin and statement.is_observed
            has_changed = new and field in new.snapshot.fields and not are_alike(old, new, field)
            is_given = any(own)  # as by `clf.set_params(C=1)`
            if assigned or has_changed or (new and (is_given or (is_bound and not is_same_object))):
                return [step, *later]
        return [None]

    def earliest_name(self, path: str) -> str:
        """The path to the same setting, from the name that its holder had first."""
        owner = self._survey.owner(path)
        others = [
            other
            for name, version in self._survey.flow.names.items()
            for field in version.snapshot.fields
            if leaf(field) == leaf(path)
            and _is_one(self._survey.owner(other := f"{name}.{field}"), owner)
        ]
        if len(others) < 2:
            return path
        return min([path, *others], key=lambda each: self._bound_at(root(each)))

    def _bound_at(self, name: str) -> int:
        version = self._survey.flow.names.get(name)
        return (
            self._survey.position[version.value.binder] if version and version.value.binder else -1
        )

    def fields(self, name: str) -> dict[str, Step | None]:
        """The settings of that name that the job's code may read, each with its setter."""
        survey, readers = self._survey, dict[str, list[Step]]()
        candidates = [
            f"{holder}.{field}"
            for holder, version in survey.flow.names.items()
            for field in version.snapshot.fields
            if leaf(field) == name and holder not in survey.body.replaces
        ]
        for path in candidates:
            steps = [
                s
                for s in survey.sources
                if any(overlap(path, p) for p in survey.effects(s).scope.paths)
            ]
            readers.setdefault(self.earliest_name(path), []).extend(steps)
        found = {path: self.setter(path) for path in readers if readers[path]}
        own = {p for p, step in found.items() if step and self._chooses(step, name)}
        for path in list(found):  # a class's default, where its one instance is given another
            is_class = survey.flow.names[root(path)].snapshot.kind == DEFINITION
            others = {found.get(each) for each in own - {path}}
            if is_class and all(s in others or self._gives(s, path) for s in readers[path]):
                del found[path]
        return {
            path: step
            for path, step in found.items()
            if path in own or not any(step in readers[other] for other in found if other != path)
        }

    def _gives(self, step: Step, path: str) -> bool:
        """Whether each call of a class in the step has its own value for that default, or may."""
        calls = [call for call in step.code.calls if syntax.dotted(call.func) == root(path)]
        given = [c for c in calls if any(each.arg in (leaf(path), None) for each in c.keywords)]
        return (
            len(given) == sum(n for p, n in step.code.mentions.items() if root(p) == root(path)) > 0
        )

    def _chooses(self, step: Step, name: str) -> bool:
        return bool(places.find([step], name, self._signatures))

    def passes_on(self, step: Step | None, path: str, sources: list[Site]) -> bool:
        """Whether a step only hands on the value that one of those places has chosen."""
        first = step and origin.find(self._survey, self._signatures, step, path)
        if first and first.has_unlisted and first.place in sources:
            return True
        if not step or self._chooses(step, name := leaf(path)):
            return False
        above = self._survey.ancestors((), [step])
        is_given = any(each.value for each in places.written(step, name, self._signatures))
        return is_given and any(each.step in above for each in sources)

    def belongs(self, place: Site, path: str, setter: Step | None) -> bool:
        """Whether a place is only where that setting's value is written."""
        if not setter or place.step is setter or places.is_option(place.shown, leaf(path)):
            return bool(setter)
        if place.step.statement and path in dict(syntax.assignments(place.shown)):
            return True
        first = origin.find(self._survey, self._signatures, setter, path)
        if first and first.place == place and (first.has_unlisted or not first.readers):
            return not first.has_unlisted  # which only an edit of the place would reach
        effects = self._survey.effects(setter)
        makers = [effects.scope.code, *effects.called]
        classes = {syntax.callee(call) for code in makers for call in code.calls}
        if isinstance(place.step.node, ast.ClassDef) and place.shown in place.step.node.body:
            return place.step.node.name in classes or root(path) == place.step.node.name
        is_inside = any(place.shown in set(ast.walk(code.node)) for code in effects.called[1:])
        return is_inside and not self._is_argument(place)

    def _is_argument(self, place: Site) -> bool:
        """Whether it is given to something that computes with it."""
        calls = (n for n in ast.walk(place.step.node) if isinstance(n, ast.Call))
        call = next((n for n in calls if place.value in syntax.arguments(n)), None)
        return bool(call and not self._only_holds(call))

    def _only_holds(self, call: ast.Call) -> bool:
        target = self._signatures.callee(call)
        is_plain = dataclasses.is_dataclass(target) and not hasattr(target, "__post_init__")
        is_notebooks = getattr(target, "__module__", "") == "__main__"
        return is_plain or (syntax.callee(call) in _ONLY_HOLD and not is_notebooks)

    def places_to_edit(
        self, step: Step, node: ast.stmt, key: str, path: str
    ) -> tuple[list[Site], bool]:
        """Where the statement that makes a holder must get the value, if afterwards is too late.

        With them comes whether the field may then rightly differ, as after `self.lr *= 2`.
        """
        if isinstance(node, ast.ClassDef):
            return class_fields.places_to_edit(step, node, path, self._keys)
        place = self._in_call(step, node, key, path)
        return ([place], self._is_recomputed(place, step, node, path)) if place else ([], False)

    def _in_call(self, step: Step, node: ast.stmt, key: str, path: str) -> Site | None:
        name, effects = leaf(path), self._survey.effects(step)
        inside = set(ast.walk(node))
        own = [
            each for each in places.written(step, name, self._signatures) if each.shown in inside
        ]
        call = self._maker(node, path)
        if call and not self._only_holds(call):
            signature = self._signatures.of(call)
            given = [each for each in own if each.value in syntax.arguments(call)]
            callees, called = effects.scope.callees(call), effects.called[1:]
            nodes = [each.node for each in called]
            passes_all = any(each.calls and "super" in each.reads for each in called)
            bases = getattr(self._signatures.callee(call), "__mro__", ())[:-1]
            passes_all |= any(each.__module__ != "__main__" for each in bases)
            if callees and not (passes_all or computes_with(nodes, name)):
                return None
            if given or (signature and signature.can_be_given(call, name)):
                return given[0] if given else Site(step, call, None, name)
            ancestors = [s for s in self._survey.sources if set(callees) & {*s.code.functions}]
            inner = places.find(ancestors, name, self._signatures)
            if len(inner) == 1 and self._survey.count_calls(syntax.dotted(call.func)) == 1:
                return inner[0]
        if not own and computes_with([node], name) and name not in Code(node).reads:
            self._derived.refuse_line(key, step.source, node)
        self._derived.refuse(key, path, step, self._signatures.callee(call) if call else None)
        return None

    def _is_recomputed(self, place: Site, step: Step, node: ast.stmt, path: str) -> bool:
        call = self._maker(node, path)
        if call and (place.shown is call or place.value in syntax.arguments(call)):
            return True
        makers = [node, *(each.node for each in self._survey.effects(step).called[1:])]
        return any(is_update(line, leaf(path)) for each in makers for line in ast.walk(each))

    def _maker(self, node: ast.stmt, path: str) -> ast.Call | None:
        """The call whose result holds the path's last part."""
        for target, value in syntax.assignments(node):
            if path.startswith(f"{target}."):
                value = class_fields.inside(value, path[len(target) + 1 :].split(".")[:-1])
                chain = list(_chain(value))  # as in `Ridge(alpha=1).fit(x, y)`
                cls = type(self._survey.owner(path))
                given = (c for c in chain if any(each.arg == leaf(path) for each in c.keywords))
                makers = (call for call in chain if self._signatures.callee(call) is cls)
                return next(itertools.chain(given, makers, chain), None)
        return None


def _only_updates(
    effects: Effects, path: str, copied: list[ast.expr | None], is_bound: bool
) -> bool:
    """Whether it assigns that field, and only from its own value, as `cfg.lr *= 2` does.

    `copied` are the values that it gives the field in a copy of the holder.
    """
    if is_bound:
        return {True} == {path in map(syntax.dotted, ast.walk(v)) for v in copied if v}
    return {True} == {
        is_update(line, leaf(path))
        for code in effects.called
        for line in ast.walk(code.node)
        if isinstance(line, ast.stmt)
        for target, _ in syntax.assignments(line)
        if target == path or (code is not effects.scope.code and target.endswith(f".{leaf(path)}"))
    }


def _chain(node: ast.AST | None) -> Iterator[ast.Call]:
    """A call, the one whose result's method that is, and so on."""
    while isinstance(node, ast.Call):
        yield node
        node = getattr(node.func, "value", None)


def _tests_before_assigning(step: Step, path: str) -> bool:
    """Whether it looks at the field before it assigns that, as `if cfg.k is None: cfg.k = n` does."""
    tested = ast.walk(step.node.test) if isinstance(step.node, ast.If) else ()
    return path in step.code.stores and path in map(syntax.dotted, tested)


def _is_one(one: Any, other: Any) -> bool:
    """Whether they are one object, or one is what `vars` gives of the other."""
    return one is not MISSING and (
        one is other or variables(one) is other or variables(other) is one
    )
