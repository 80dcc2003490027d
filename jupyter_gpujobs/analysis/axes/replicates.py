"""Making replicates differ in what is trained, and in nothing that only makes or splits data."""

import ast
import functools
import re
import sys
from collections.abc import Iterator

from ..instructions import AS_DATA, DRAW, MAKES_DATA, MIX, SEED, SEEDS, TRAINS, Draws
from ..planning.steps import Level, Step
from ..reading import syntax
from ..reading.code import of_function
from ..reading.effects import Effects
from ..reading.syntax import leaf, root
from ..reading.uses import Use
from ..snapshots import Has
from . import made_data, training
from .editing import Axes
from .landing import Landing
from .module_edits import ModuleEdits
from .places import Site, mentions
from .splits import is_split
from .survey import Survey

_TAKES_A_SEED = re.compile(
    r"(\w+_)?seed(_\w+)?|default_rng|Random(State)?|PRNGKey|key|Rngs|SeedSequence|PCG64|MT19937|Philox"
)
_MAKES_DATA = re.compile(
    r"(?i)^(?!(fit|run|eval|train).*(fold|_on_|_with_)|.*fold.*_(train|fit))"
    r".*(split|fold|data(?!loader))|^(get|make|build|create|prepare)(?!.*(model|net))\w*loaders?$"
    r"|^(load|fetch|read)(?!.*(model|net|pretrained|backbone))|^(re)?sample$|^shuffle$"
    r"|^make_(classif|regress|moons|blobs|circles|swiss|friedman|gaussian|multilabel)"
)
_LEARNS = re.compile(r"fit|train|learn|init|main|run|^[A-Z]")
_ONLY_SEEDS = re.compile(r"seed|determin|^(is_available|print|info|str|int|setdefault)$")
_ONLY_HOLD = {"dict", "Namespace", "SimpleNamespace", "update"}


def _seeds_in(value: ast.expr | None) -> list[ast.expr]:
    """The seeds among a dict's entries."""
    parts: list[ast.AST] = [value] if isinstance(value, ast.Dict) else []
    if isinstance(value, ast.Call) and syntax.callee(value) == "dict":
        parts += value.keywords
    pairs = (pair for part in parts for pair in syntax.named_values(part))
    return [seed for word, seed in pairs if seed and SEED.fullmatch(word)]


def _reads_jobs_seed(survey: Survey) -> bool:
    nodes = (node for step in survey.influences for node in ast.walk(step.node))
    asked = (n for n in nodes if isinstance(n, ast.Attribute) and n.attr in ("seed", "config"))
    return any(syntax.base(node) == "current_job" for node in asked)


class Replicates:
    """Edits the steps for the axes that number replicates."""

    def __init__(self, survey: Survey, landing: Landing, axes: Axes, trained: set[str]) -> None:
        uses = landing.uses
        self.keys = keys = [
            k for k in axes.keys if k == "seed" or (k in axes.ranges and uses[k] <= Use.SHOWN)
        ]
        is_read = uses.get("seed") is Use.REAL
        # Code that reads its `seed` keeps what follows from that. A variable's others stay as written.
        self.mixes_all = not (is_read or ("seed" in uses and _reads_jobs_seed(survey)))
        is_variable = is_read and keys == ["seed"] and "seed" in landing.variables
        self.body: list[Draws] = []  # the first is for the cell's start
        self._survey, self._signatures, self._trained = survey, landing.signatures, trained
        self._derived = {*keys, "current_job"}  # the names that follow the swept seed
        self._owners = {f: step for step in survey.influences for f in step.code.functions}
        nodes = (node for step in survey.sources if keys for node in ast.walk(step.node))
        pairs = (pair for node in nodes for pair in syntax.assignments(node))
        self._settings = {leaf(path): seeds for path, value in pairs if (seeds := _seeds_in(value))}
        self._modules = ModuleEdits(survey.namespace)
        self._trees = functools.cache(self._find_trees)  # which reads the modules' files
        self._data: set[ast.Call] = set()  # the calls that make data, whatever their names
        self._mixed: set[ast.AST] = set()
        self._body: list[ast.AST] = [step.node for step in survey.job.body]
        self._seeded = tuple(sorted(survey.flow.streams.seeded))
        self._is_variable = is_variable
        self.draws: dict[Step, Draws] = {}
        for step in training.makers(survey, trained) if keys else ():
            self._redraw(step, keys)
        if keys and not is_variable:
            self._edit_body()
        if edited := self._modules.compiled():
            self.draws = {step: each._replace(code=edited) for step, each in self.draws.items()}
            self.body[0] = self.body[0]._replace(code=edited)

    def _redraw(self, step: Step, keys: list[str]) -> None:
        statement = step.statement
        assert statement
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
            if (effects.only_seeds() or self._calls_a_seeder(step)) and not follows:
                role = SEEDS
            elif at < last and not follows and self._makes_data(step):
                role = SEEDS if effects.seeds else MAKES_DATA
                own |= step.code.binds if any(self._sites(step, effects)) else set()
            else:
                role = TRAINS
                self._mix_sites(step, effects)
            own |= step.code.binds if names else set()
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
            for step in (step for step, draws in entries if draws.role == MAKES_DATA):
                for call in (c for c in step.code.calls if is_split(c, self._body, True)):
                    self._as_data(step, call)
            return
        self.body = [Draws(role=MAKES_DATA, fixed=self._seeded)]
        for step, draws in entries:
            step.add_before(step.node, f"{DRAW}({len(self.body)})")
            self.body.append(draws)

    def _calls_a_seeder(self, step: Step) -> bool:
        """Whether it only calls a function of the user's modules that does nothing but seed."""
        if not (isinstance(step.node, ast.Expr) and self._survey.effects(step).scope.packages):
            return False
        own = {getattr(tree, "name", "") for _, tree in self._trees(step)}
        names = {syntax.callee(call) for *_, call in self._calls(step, within_data=True)} - own
        return "seed" in "".join(names) and all(map(_ONLY_SEEDS.search, names))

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
        name = syntax.callee(call)
        if (
            _MAKES_DATA.search(name)
            or _TAKES_A_SEED.fullmatch(name)
            or name in ("Generator", "Tensor")
        ):
            return False
        has_weights = any(each.arg == "requires_grad" for each in call.keywords)
        return bool(effects.is_local(call) or _LEARNS.search(name) or has_weights)

    def _makes_data(self, step: Step) -> bool:
        code = step.code
        targets = {*code.binds, *map(root, (*code.stores, *code.edits))}
        is_simple = isinstance(step.node, ast.Assign | ast.AnnAssign | ast.Expr | ast.AugAssign)
        is_call = isinstance(step.node, ast.Expr) and not any(
            _MAKES_DATA.search(syntax.callee(c)) for c in code.calls[:1]
        )
        return is_simple and not (is_call or targets & self._trained or self._trains(step))

    def _mix_sites(self, step: Step, effects: Effects) -> bool:
        """Make each seed that the code gives a function of itself and the swept one."""
        trees = [tree for _, tree in self._trees(step)]
        own = (each.node for each in self._survey.sources if type(each.node) is ast.ClassDef)
        self._data.update(made_data.calls(trees, [*own, *self._modules.classes()]))
        sites = list(self._sites(step, effects))
        for place, default in sites:
            if place.shown not in self._mixed:
                self._mixed.add(place.shown)
                place.fill(lambda old: ast.Call(ast.Name(MIX, ast.Load()), [old], []), default)
                place.step.level = max(place.step.level, Level.EQUAL)
        for owner, tree, call in self._calls(step, within_data=True):
            if call in self._data or is_split(call, [tree]):
                self._as_data(owner, call)
        return bool(sites)

    def _as_data(self, step: Step, call: ast.Call) -> None:
        if call.func not in self._mixed:
            self._mixed.add(call.func)
            step.edit(call.func, lambda old: ast.Call(ast.Name(AS_DATA, ast.Load()), [old], []))
            step.level = max(step.level, Level.EQUAL)

    def _find_trees(self, step: Step) -> list[tuple[Step, ast.AST]]:
        """The step's code and the functions that it reaches, each with the step that has its edits."""
        effects = self._survey.effects(step)
        own = (f for f in effects.scope.functions if f not in step.code.functions)
        functions: list[tuple[Step, ast.AST]] = [
            (self._owners[f], f) for f in own if f in self._owners
        ]
        functions += ((each, each.node) for each in self._modules.reached_by(effects))
        if "numba" in sys.modules:  # which could not compile the calls that an edit adds
            functions = [(owner, tree) for owner, tree in functions if not syntax.is_jitted(tree)]
        return [(step, step.node), *functions]

    def _calls(
        self, step: Step, within_data: bool = False
    ) -> Iterator[tuple[Step, ast.AST, ast.Call]]:
        """Those in the step and its functions, each with its step and tree."""
        for owner, tree in self._trees(step):
            pending: list[ast.AST] = [tree]
            for node in pending:
                if isinstance(node, ast.Call):
                    yield owner, tree, node
                    is_closed = self._is_for_data(node) and not within_data
                    pending += [node.func] if is_closed else ast.iter_child_nodes(node)
                elif within_data or not _MAKES_DATA.search(getattr(node, "name", None) or ""):
                    pending += ast.iter_child_nodes(node)

    def _sites(self, step: Step, effects: Effects) -> Iterator[tuple[Site, object]]:
        for owner, tree, call in self._calls(step):
            is_idle = syntax.callee(call) in _ONLY_HOLD or effects.shows(call, True)
            is_idle |= owner in self._modules and not self._modules.starts_a_model(owner, call)
            if is_idle or self._is_for_data(call):
                continue
            yield from self._in_call(owner, tree, call)
            if _LEARNS.search(syntax.callee(call)) and not effects.scope.callees(call):
                given = [a for a in syntax.arguments(call) if self._holds_seed(tree, a)]
                if owner in self._modules and self.mixes_all:  # whose settings are not known here
                    given = [each.value for each in call.keywords if not each.arg]
                yield from ((Site(owner, each, each), None) for each in given)

    def _is_for_data(self, call: ast.Call) -> bool:
        name = syntax.callee(call)
        if name in ("shuffle", "sample") and "epoch" in ast.unparse(call):
            return False
        is_named = _MAKES_DATA.search(name) and not (name == "split" and mentions(call, "random"))
        return bool(is_named) or call in self._data

    def _holds_seed(self, tree: ast.AST, value: ast.expr) -> bool:
        """Whether it is a dict of settings, with a seed that is to be mixed."""
        seeds = _seeds_in(value) or self._settings.get(leaf(syntax.dotted(value)), [])
        return any(self.mixes_all or self._is_fixed(tree, each) for each in seeds)

    def _in_call(self, step: Step, tree: ast.AST, call: ast.Call) -> Iterator[tuple[Site, object]]:
        given = [each.value for each in call.keywords if SEED.fullmatch(each.arg or "")]
        given += call.args[:1] if _TAKES_A_SEED.fullmatch(syntax.callee(call)) else []
        signature = None if step in self._modules else self._signatures.of(call)
        if signature and not given:
            given = [value for name, value in signature.given(call) if SEED.fullmatch(name)]
        for value in given[:1]:
            if not isinstance(value, ast.Starred) and (
                self.mixes_all or self._is_fixed(tree, value)
            ):
                yield Site(step, call, value), None
        for name, default in signature.defaults.items() if signature and not given else ():
            if (
                signature
                and SEED.fullmatch(name)
                and type(default) is int
                and signature.lacks(call, name)
            ):
                yield Site(step, call, None, name), default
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
