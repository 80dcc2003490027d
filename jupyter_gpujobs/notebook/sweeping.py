"""A magic's cell and its configs, as a request for a plan, and the code that the plan makes of it."""

from collections.abc import Collection, Mapping
from typing import Any

from ..analysis.axes.editing import Axes
from ..analysis.observing.passes import Known
from ..analysis.observing.statements import Run
from ..analysis.observing.walking import Walk
from ..analysis.planner import CellPlan, Request
from ..analysis.planning.plan import Plan
from ..analysis.planning.steps import PlanError
from ..analysis.reading import syntax
from ..analysis.reading.bytecode import IDENTIFIER
from ..analysis.reading.syntax import Function, root
from ..analysis.reading.uses import Use
from ..analysis.snapshots import ATOMS
from ..client import compiling
from ..configs import dotted
from ..shipping.packing import Shipment
from ..store.options import FIELDS, flag
from ..store.records import AnyDict
from ..wording import suggestion
from ..worker.cell import Cell
from . import magic_body, mapped_files, recording, saved_order


class Sweeping:
    def __init__(
        self,
        text: str,
        shell: Any,
        configs: list[AnyDict],
        axes: Mapping[str, Any],
        kept: Collection[str],
    ) -> None:
        recorder = recording.install(shell)
        recorder.begin()
        self._main, self._configs, self._record = shell.user_ns, configs, recorder.record
        self.parsed = magic_body.parse_cell(text, shell, "gpu_sweep", "this cell")
        self._keys = keys = list(dict.fromkeys(key for config in configs for key in config))
        for name in kept:
            self._check_kept(name)
        texts = {key: {c[key] for c in configs if type(c.get(key)) is str} for key in keys}
        words = {key: set(IDENTIFIER.findall(" ".join(texts[key]))) for key in keys}
        types = {key: {type(each[key]) for each in configs if key in each} for key in keys}
        self._axes = Axes(
            keys,
            set(configs[0]).intersection(*configs) if configs else set(),
            [key for key, values in axes.items() if isinstance(values, range)],
            [key for key in keys if "." in key and self._leads_somewhere(key, axes)],
            set(IDENTIFIER.findall(text)).union(*words.values()),
            words,
            {key: self._functions(key) for key in keys},
            {key: kinds for key, kinds in types.items() if kinds <= ATOMS},
        )
        run = recorder.run or Run(magic_body.cell_number(shell), text, "this cell")
        source, nodes = self.parsed.source, self.parsed.statements
        self.request = Request(run, source, nodes, self._axes, kept, saved_order.read())

    def _check_kept(self, name: str) -> None:
        if name in self._keys:
            raise PlanError(f"{name} is both swept and given to --keep. Remove one.")
        if name not in self._main:
            hint = suggestion(name, self._record.variables())
            raise PlanError(f"--keep {name} names no variable of the notebook.{hint}")

    def _functions(self, key: str) -> tuple[Function, ...]:
        """The notebook's functions among an axis's values."""
        walk = Walk(Known(self._main, lambda package: False, hashes_bulks=False))
        for value in (config.get(key) for config in self._configs):
            if type(value) not in ATOMS:
                walk.add(value)
        return tuple(each for code in walk.found.code for each in self._record.definitions.of(code))

    def _leads_somewhere(self, key: str, axes: Collection[str]) -> bool:
        """Whether a dotted key is a path. An axis must be one, but a config's key may be any text."""
        nodes = syntax.flattened(self.parsed.statements)
        assigned = (path for node in nodes for path, _ in syntax.assignments(node))
        if root(key) in self._keys or any(syntax.is_within(key, path) for path in assigned):
            return True  # only the job can tell
        try:
            if root(key) not in self._main:
                hint = suggestion(root(key), self._main) or " Run the cell that makes it first."
                raise dotted.PathError(f"There is no {key}: the notebook has no {root(key)}.{hint}")
            dotted.follow(self._main, key)
        except dotted.PathError:
            if key in axes:
                raise
            return False
        return True

    def compile(self, cell: CellPlan, plan: Plan) -> Cell:
        code, in_body = self.parsed.compile(cell.nodes), cell.landing.in_body
        kept = {step.sets[0] for step in plan.steps if step.sets and step.sets[0] == step.sets[1]}
        kept |= cell.landing.elsewhere
        optional = {
            k for k in self._keys if "." in k and (k in in_body or k not in self._axes.paths)
        }
        if kept or optional:  # they count in a resume's comparison
            code.kept, code.optional = frozenset(kept), frozenset(optional)
        compiling.also_reads(code, {root(key) for key in self._axes.paths if key not in in_body})
        return code

    def check(self, cell: CellPlan, shipment: Shipment) -> None:
        """Refuse what only packing shows, such as an axis that no module or script reads either."""
        mapped_files.check(self._record, self.request, shipment)
        if {"current_job", "config"} <= shipment.mentions:
            cell.labels[:] = [key for key in cell.labels if cell.landing.uses[key]]
            return
        for key in (key for key in cell.labels if cell.landing.uses[key] is Use.NONE):
            if key not in shipment.names - cell.landing.variables:
                raise PlanError(cell.landing.unread(key) + self._as_option(key))
            cell.labels.remove(key)  # a script or a patch reads it

    def _as_option(self, key: str) -> str:
        if key not in (*FIELDS, "wait"):
            return ""
        value = self._configs[0].get(key)
        option = flag(f"no_{key}" if value is False else key)
        return (
            f" If you mean the option, write {option}{'' if type(value) is bool else f' {value}'}."
        )
