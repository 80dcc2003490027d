"""Making replicates differ in what is trained, and in nothing that only makes or splits data."""

import ast
import re
from collections.abc import Iterator

from ..instructions import DRAW, MAKES_DATA, MIX, SEEDS, TRAINS, Draws
from ..planning.flow import Version
from ..planning.steps import Level, Step
from ..reading import syntax
from ..reading.code import Code, of_function
from ..reading.effects import Effects
from ..reading.syntax import root
from ..snapshots import DATA_SET, Has, Snapshot, is_package
from .places import Place, mentions
from .signatures import Signatures
from .survey import Survey

_TAKES_A_SEED = re.compile(
    r"(\w+_)?seed(_\w+)?|default_rng|Random(State)?|PRNGKey|key|Rngs|SeedSequence|PCG64|MT19937|Philox"
)
_SEED = re.compile(r"(random_|rng_)?seed|random_state")
_MAKES_DATA = re.compile(
    r"(?i)split|fold|data(?!loader)|^(load|fetch|read)|^(re)?sample$|^shuffle$"
    r"|^make_(classif|regress|moons|blobs|circles|swiss|friedman|gaussian|multilabel)"
)
_LEARNS = re.compile(r"fit|train|learn|init|main|run|^[A-Z]")
_MODEL = Has.LEARNER | Has.OBJECT
_ONLY_HOLD = {"dict", "Namespace", "SimpleNamespace", "update"}


def _is_data(found: Snapshot) -> bool:
    return not found.has & Has.LEARNER and (found.kind == DATA_SET or not found.has & Has.OBJECT)


def _is_value(name: str, found: Snapshot) -> bool:
    """Whether it is something that can be trained or be data, which a generator is not."""
    return bool(found.identity) and not is_package(name) and found.has != Has.GENERATOR


def _data_makers(survey: Survey, others: set[str]) -> set[Step]:
    """The steps behind the data that the sweep's cell reads, leaving out those names."""
    versions = survey.versions(survey.body.needs - others)
    data = (v for v in versions if _is_value(v.value.name, v.snapshot) and _is_data(v.snapshot))
    return survey.flow.ancestors(data, by_generators=False)


def trained(survey: Survey) -> set[str]:
    """The names whose values the sweep's cell trains, going by its text."""
    body, names = survey.body.effects.values(), survey.flow.names
    values = {name: each.snapshot for name, each in names.items() if _is_value(name, each.snapshot)}
    needs = survey.body.needs & values.keys()
    changed = {root(path) for each in body for path in each.changes(by_libraries=True)}
    found = {
        n
        for n in survey.flow.ties.around(changed & needs) & values.keys()
        if not _is_data(values[n])
    }
    # A network that is only called, as a teacher is, stays as it is.
    codes = [c for each in body for c in (each.scope.code, *map(of_function, each.scope.functions))]
    learners = (name for name in needs if values[name].has & Has.LEARNER)
    found |= {name for name in learners if any(_is_more_than_called(code, name) for code in codes)}
    updated = {root(path) for each in body for path in each.updates()}
    data_makers = _data_makers(survey, updated | found)
    found |= {name for name in updated & needs if names[name].value.binder not in data_makers}
    return found | (updated - survey.body.needs)


def _is_more_than_called(code: Code, name: str) -> bool:
    called = sum(syntax.dotted(call.func) == name for call in code.calls)
    return sum(count for path, count in code.mentions.items() if root(path) == name) > called


def _makers(survey: Survey, names: set[str]) -> list[Step]:
    """The steps of the notebook that made those values, other than by making their data."""
    data_makers, found = _data_makers(survey, names), set[Step]()

    def is_part(version: Version, of_model: bool) -> bool:
        binder, snapshot = version.value.binder, version.snapshot
        if snapshot.has & Has.LEARNER:
            return True
        is_initial = binder and any("init" in syntax.callee(call) for call in binder.code.calls)
        return binder not in data_makers and bool(
            is_initial or not (of_model and _is_data(snapshot))
        )

    pending = survey.versions(sorted(names))
    for version in pending:
        is_model = version.snapshot.has & _MODEL == _MODEL  # whose plain inputs are its data
        writes = (each.step for each in version.value.writes[: version.count] if each.is_seen)
        for step in {*filter(None, [version.value.binder, *writes])} - found:
            found.add(step)
            inputs = survey.flow.visits[step].inputs.items()
            pending += [v for k, v in inputs if _is_value(k, v.snapshot) and is_part(v, is_model)]
    return [step for step in survey.job.steps if step in found]


class Replicates:
    """Edits the steps for the axes that number replicates."""

    def __init__(
        self,
        survey: Survey,
        signatures: Signatures,
        keys: list[str],
        trained_names: set[str],
        *,
        is_read: bool,
        is_variable: bool,
    ) -> None:
        """Code that reads its `seed` keeps what follows from that. A variable's seeds stay as written."""
        self.mixes_all = not is_read
        self.body: list[Draws] = []  # the first is for the cell's start
        self._survey, self._signatures, self._trained = survey, signatures, trained_names
        self._derived = {*keys, "current_job"}  # the names that follow the swept seed
        self._owners = {f: step for step in survey.influences for f in step.code.functions}
        self._mixed: set[ast.AST] = set()
        self._seeded = tuple(sorted(survey.flow.streams.seeded))
        self._is_variable = is_variable
        self.draws: dict[Step, Draws] = {}
        for step in _makers(survey, trained_names):
            self._redraw(step, keys)
        if not is_variable:
            self._edit_body()

    def _redraw(self, step: Step, keys: list[str]) -> None:
        assert (statement := step.statement)
        effects, visit = self._survey.effects(step), self._survey.flow.visits[step]
        if (effects.scope.code.only_defines and not step.code.calls) or isinstance(
            step.node, syntax.DEFINITIONS
        ):
            return
        drawn = {*statement.draws} - (set(self._seeded) if self._is_variable else set())
        names = () if self._is_variable else self._holders(effects)
        sites = not self._is_variable and self._mix_sites(step, effects)
        is_unknown = not statement.is_observed and effects.acts() and not self._is_variable
        if drawn or names or sites or is_unknown:
            step.level, step.is_redrawn = (
                Level.DIFFERS,
                not self._is_variable or drawn == visit.start.draws,
            )
            step.keys.update(keys)
            self.draws[step] = Draws(
                role=TRAINS, fixed=tuple(sorted(drawn)), names=names, mixes=self.mixes_all
            )

    def _holders(self, effects: Effects) -> tuple[str, ...]:
        bindings = effects.scope.bindings.items()
        return tuple(sorted(name for name, each in bindings if each.snapshot.has & Has.GENERATOR))

    def _edit_body(self) -> None:
        survey, entries = self._survey, list[tuple[Step, Draws]]()
        steps = [
            s
            for s in survey.job.body
            if not isinstance(s.node, (*syntax.DEFINITIONS, *syntax.IMPORTS))
        ]
        last = max((at for at, step in enumerate(steps) if self._trains(step)), default=-1)
        own: set[str] = set()  # the cell's variables that may hold a generator with a fixed seed
        has_fixed = bool(self._seeded)
        for at, step in enumerate(steps):
            effects = survey.effects(step)
            read = set(map(root, effects.scope.paths))
            follows = not self._derived.isdisjoint(read)
            self._derived |= step.code.binds if follows and not self._trains(step) else set()
            names = tuple(sorted({*self._holders(effects), *(read & own)} - self._derived))
            if effects.only_seeds() and not follows:
                role = SEEDS
            elif at < last and not follows and self._makes_data(step):
                role = SEEDS if effects.seeds() else MAKES_DATA
                own |= step.code.binds if names or any(self._sites(step, effects)) else set()
            else:
                role = TRAINS
                self._mix_sites(step, effects)
            has_fixed |= (
                role == SEEDS
                or bool(names)
                or (role == MAKES_DATA and not step.code.is_plain and self.mixes_all and bool(own))
            )
            if step.code.calls:
                entries.append((step, Draws(role=role, names=names, mixes=self.mixes_all)))
        if not (has_fixed and any(draws.role != TRAINS for _, draws in entries)):
            names = tuple(sorted({name for _, draws in entries for name in draws.names}))
            self.body = [Draws(role=TRAINS, fixed=self._seeded, names=names, mixes=self.mixes_all)]
            return
        self.body = [Draws(role=MAKES_DATA, fixed=self._seeded)]
        for step, draws in entries:
            call = syntax.statement(f"{DRAW}({len(self.body)})", step.node)
            step.edit(
                step.node, lambda new, call=call: [call, *(new if type(new) is list else [new])]
            )  # type: ignore[misc]
            self.body.append(draws)

    def _trains(self, step: Step) -> bool:
        effects = self._survey.effects(step)
        calls = (call for code in effects.called for call in code.calls)
        loops = (
            n for code in effects.called for n in ast.walk(code.node) if isinstance(n, syntax.LOOPS)
        )
        is_data = (
            all(_MAKES_DATA.search(syntax.callee(call)) for call in step.code.calls[:1])
            and step.code.calls
            and not syntax.blocks(step.node)
        )
        return not is_data and (
            any(True for _ in loops) or any(self._learns(effects, call) for call in calls)
        )

    @staticmethod
    def _learns(effects: Effects, call: ast.Call) -> bool:
        name, scope = syntax.callee(call), effects.scope
        if (
            _MAKES_DATA.search(name)
            or _TAKES_A_SEED.fullmatch(name)
            or name in ("Generator", "Tensor")
        ):
            return False
        is_local = scope.module_of(call) and scope.snapshot(root(syntax.dotted(call.func))).packages
        return bool(is_local or _LEARNS.search(name) or mentions_keyword(call, "requires_grad"))

    def _makes_data(self, step: Step) -> bool:
        code = step.code
        is_simple = isinstance(step.node, ast.Assign | ast.AnnAssign | ast.Expr | ast.AugAssign)
        targets = {*code.binds, *map(root, (*code.stores, *code.edits))}
        is_call = isinstance(step.node, ast.Expr) and not any(
            _MAKES_DATA.search(syntax.callee(c)) for c in code.calls[:1]
        )
        return is_simple and not (is_call or targets & self._trained or self._trains(step))

    def _mix_sites(self, step: Step, effects: Effects) -> bool:
        """Make each seed that the code gives a function of itself and the swept one."""
        sites = list(self._sites(step, effects))
        for place, default in sites:
            if place.shown not in self._mixed:
                self._mixed.add(place.shown)
                place.fill(lambda old: ast.Call(ast.Name(MIX, ast.Load()), [old], []), default)
                place.step.level = max(place.step.level, Level.EQUAL)
        return bool(sites)

    def _sites(self, step: Step, effects: Effects) -> Iterator[tuple[Place, object]]:
        functions = [
            f for f in effects.scope.functions if f in self._owners and f not in step.code.functions
        ]
        trees = [(step, step.node), *((self._owners[f], f) for f in functions)]
        for owner, tree in trees:
            pending: list[ast.AST] = [tree]
            for node in pending:
                name = (
                    syntax.callee(node) if isinstance(node, ast.Call) else getattr(node, "name", "")
                )
                if (
                    name
                    and _MAKES_DATA.search(name)
                    and not (name == "split" and mentions(node, "random"))
                ):
                    pending += [node.func] if isinstance(node, ast.Call) else []
                    continue
                pending += ast.iter_child_nodes(node)
                if (
                    isinstance(node, ast.Call)
                    and name not in _ONLY_HOLD
                    and not effects.shows(node, True)
                ):
                    yield from self._in_call(owner, tree, node)

    def _in_call(self, step: Step, tree: ast.AST, call: ast.Call) -> Iterator[tuple[Place, object]]:
        given = [each.value for each in call.keywords if _SEED.fullmatch(each.arg or "")]
        given += call.args[:1] if _TAKES_A_SEED.fullmatch(syntax.callee(call)) else []
        signature = self._signatures.of(call)
        if signature and not given:
            given = [value for name, value in signature.given(call) if _SEED.fullmatch(name)]
        for value in given[:1]:
            if not isinstance(value, ast.Starred) and (
                self.mixes_all or self._is_fixed(tree, value)
            ):
                yield Place(step, call, value), None
        for name, default in signature.defaults.items() if signature and not given else ():
            if (
                signature
                and _SEED.fullmatch(name)
                and type(default) is int
                and signature.lacks(call, name)
            ):
                yield Place(step, call, None, name), default
                break

    def _is_fixed(self, tree: ast.AST, value: ast.expr) -> bool:
        """Whether a seed is sure not to follow the swept one."""
        path = syntax.dotted(value)
        is_global = not isinstance(tree, syntax.Function) or path in of_function(tree).reads
        is_set = root(path) in self._survey.flow.names or root(path) in self._survey.body.binds
        return syntax.is_literal(value) or (
            is_global and is_set and root(path) not in self._derived | self._looped
        )

    @property
    def _looped(self) -> set[str]:
        """What the cell's blocks bind, which may come from the swept seed without that showing."""
        steps = (step for step in self._survey.job.body if self._trains(step))
        return {name for step in steps for name in step.code.binds}


def mentions_keyword(call: ast.Call, name: str) -> bool:
    return any(each.arg == name for each in call.keywords)
