"""The set-up cells as one launch sends them, and how they may differ from the notebook by now."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from .definitions import is_named_by_its_module, main_namespace
from .notices import remedy
from .state import history, places, setup, shapes
from .state.owners import OwnedPickler, is_mutable
from .state.places import Change
from .state.probe import probe
from .state.setup import SetupCell
from .steps import SetupStep


@dataclass
class Swept:
    """The config keys that a magic's sweep sets in the notebook's namespace."""

    keys: Collection[str] = ()
    always: Collection[str] = ()  # those that every config has
    roots: Collection[str] = ()  # the notebook's variables that the dotted ones lead into
    # For each set-up cell: its code with their defaults replaced, and those that it assigns.
    rewritten: dict[SetupCell, tuple[Callable[[], object], set[str]]] = field(default_factory=dict)


class SetupCells:
    def __init__(self, swept: Swept) -> None:
        self.cells, self._main = list(setup.cells), main_namespace()
        self._sweep, self._swept = swept, swept.always
        self.makers = {name: cell for cell in self.cells for name in cell.made}
        self.rebound = {
            name
            for name, cell in self.makers.items()
            if name in self._main and not shapes.is_marked(cell.made[name], self._main[name])
        }
        self.pickled_before: dict[SetupCell, Collection[int]] = {}

    def code(self, cell: SetupCell) -> Callable[[], object]:
        return self._sweep.rewritten.get(cell, (cell.code,))[0]

    def _assigned_by(self, cell: SetupCell) -> set[str]:
        return self._sweep.rewritten.get(cell, (None, set()))[1]

    def keys_needed(self, cell: SetupCell, names_read: Collection[str]) -> set[str]:
        read = {key for key in self._sweep.keys if key in names_read or "." in key}
        return read | self._assigned_by(cell)

    def step(self, cell: SetupCell, keys: set[str]) -> SetupStep:
        earlier = self.cells[: self.cells.index(cell)]
        made = {name for other in earlier for name in other.made}
        before = {name: value for name, value in cell.before.items() if name not in made}
        if not earlier:
            before |= {k: self._main[k] for k in self._sweep.roots if k not in self.makers}
        kept = {key for other in earlier for key in self._assigned_by(other)}
        return SetupStep(self.code(cell), before, sorted(keys - kept), sorted(cell.made))

    def rebound_among(self, names: Collection[str]) -> dict[str, Any]:
        """Those of their variables that another cell has since given a new value."""
        wanted = sorted(self.rebound.intersection(names).difference(self._swept))
        return {name: self._main[name] for name in wanted}

    def made_by(self, cell: SetupCell) -> Iterator[tuple[str, Any]]:
        for name in cell.made:
            if self.makers[name] is cell and name in self._main and name not in self.rebound:
                yield name, self._main[name]

    def precede(self, label: str, change: Change) -> bool:
        """Whether a change overrides what one of them did, or holds something that one made."""
        for cell in self.cells:
            if label in cell.effects.made and cell.effects.made[label][2] is not change:
                return True
        made = {id(v) for cell in self.cells for _, v in self.made_by(cell) if has_identity(v)}
        held = (change.place, change.value)
        return bool(made) and not made.isdisjoint(probe(held, keep_inside=True).inside)

    def notices(self, cell: SetupCell, pickler: OwnedPickler) -> Iterator[str]:
        used, label = pickler.found.names, cell.label
        later = {k for other in self.cells[self.cells.index(cell) + 1 :] for k in other.environment}
        for name, text in cell.environment.items():
            if os.environ.get(name) != text and name not in later:
                yield (
                    f"The environment variable {name} has changed since {label} set it, and in a job "
                    f"that cell sets it again. {remedy('the cell that changes it')}"
                )
        for name in cell.edited_inputs:
            yield (
                f"Jobs get {name} as {label} left it, and then change it in the same way again. "
                f"{remedy(history.cell_that_binds(name))}"
            )
        for name, shape in cell.inputs.items():
            value = self._main.get(name, places.MISSING)
            if not (
                name in self._swept
                or name in self.makers
                or shapes.is_marked(shape, value)
                or shapes.is_definition(value)
            ):
                yield (
                    f"{name} has changed since {label} ran, so jobs make other values from it than the "
                    "notebook has. Run that %%gpu_setup cell again."
                )
        for name in self.rebound_among(used):
            if self.makers[name] is cell:
                yield (
                    f"{name} was assigned again after {label} made it, so jobs get a copy of the "
                    f"notebook's. {remedy(history.cell_that_binds(name))}"
                )
        copied = pickler.memo.copy().keys() - self.pickled_before[cell]
        for name, value in self.made_by(cell):
            if name in self._swept or not has_identity(value) or shapes.is_definition(value):
                continue
            parts = probe(value, keep_inside=True).inside
            if name in used and setup.is_edited(cell.made[name], value):
                yield (
                    f"{name} has changed since {label} made it, and jobs make it afresh. If they need "
                    f"that change: {remedy()}"
                )
            elif any(key in copied and is_mutable(type(part)) for key, part in parts.items()):
                yield (
                    f"The jobs capture a part of {name}, which {label} makes afresh, so in a job the "
                    f"two are not tied. {remedy('the cell that takes that part')}"
                )


def has_identity(obj: Any) -> bool:
    if isinstance(obj, type | FunctionType):
        return not is_named_by_its_module(obj)
    return is_mutable(type(obj)) or bool(probe(obj).error)
