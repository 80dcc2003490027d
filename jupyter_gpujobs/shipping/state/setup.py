"""The set-up cells in force: what each one made in the notebook, and makes again in a job."""

import contextlib
import difflib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..definitions import main_namespace
from . import baselines, history, patches, shapes
from .index import ModuleIndex
from .places import ATOMS, ATTRIBUTE, Change
from .probe import probe
from .shapes import Shape


@dataclass(eq=False)
class SetupCell:
    text: str
    code: Callable[[], object]
    key: str  # the name that it was given, or the front end's id for the cell, if there is one
    variables: set[str]  # that its text assigns or defines
    reads: set[str]  # the names that it reads before it assigns them
    number: int = field(default_factory=history.current_cell)
    made: dict[str, Shape] = field(default_factory=dict)
    before: dict[str, Any] = field(default_factory=dict)  # values that it read, then replaced
    inputs: dict[str, Shape] = field(default_factory=dict)  # the rest, as it left them
    environment: dict[str, str] = field(default_factory=dict)  # the variables that it set
    edited_inputs: list[str] = field(default_factory=list)
    effects: baselines.Effects = field(default_factory=baselines.Effects)

    @property
    def label(self) -> str:
        return f"the set-up cell In[{self.number}]"

    def replaces(self, other: "SetupCell") -> bool:
        """Whether this is an edited version of the other."""
        if self.key and other.key:
            return self.key == other.key
        if self.variables or other.variables:
            ours, theirs = self.variables - (self.reads - other.reads), other.variables
            return bool(ours and theirs) and (ours <= theirs or theirs <= ours)
        return _outline(self.text) == _outline(other.text) and (
            difflib.SequenceMatcher(None, self.text, other.text).ratio() > 0.6
        )


def _outline(text: str) -> tuple[set[Any], ...]:
    """What a cell calls and assigns to, whatever the values."""
    block = history.parse(history.shell().transform_cell(text))
    imports = set() if block.commands or block.assigned else set(block.imports)
    return set(block.commands), set(block.assigned), imports


cells: list[SetupCell] = []


def shape_of(obj: Any) -> Shape:
    """Enough to tell later whether a variable was rebound or edited, without keeping it alive."""
    is_fixed = type(obj) in ATOMS or shapes.is_definition(obj)
    return Shape(shapes.mark(obj), None, None if is_fixed else shapes.digest(obj))


def is_edited(shape: Shape, obj: Any) -> bool:
    """Whether an object has changed in place, as far as that can be told."""
    return shape.digest not in (None, -1) and shapes.digest(obj) not in (shape.digest, -1)


def _module_changes() -> list[Change]:
    baselines.watch()
    return [*baselines.changes(), *patches.find(ModuleIndex())]


@contextlib.contextmanager
def running(cell: SetupCell) -> Iterator[list[SetupCell]]:
    """Watch the cell run and, if it succeeds, put it in force. Gives the cells that it replaces."""
    main, replaced = main_namespace(), [other for other in cells if cell.replaces(other)]
    for other in replaced:
        cell.effects.made |= other.effects.made
    marks = {name: Shape(shapes.mark(value)) for name, value in main.items()}
    values = {name: main[name] for name in cell.reads if name in main}
    inputs = {name: shape_of(value) for name, value in values.items()}
    environment = dict(os.environ)
    with cell.effects.recording(_module_changes):
        yield replaced
    # A variable that it sets to the value that it had shows only in its text.
    assigned = history.parse(history.shell().transform_cell(cell.text)).assigned
    keys = {path[-1][1] for _, path in assigned if path[:1] == ((ATTRIBUTE, "environ"),)}
    cell.environment = {k: v for k, v in os.environ.items() if k in keys or environment.get(k) != v}
    cell.made = {
        name: shape_of(value)
        for name, value in list(main.items())
        if not name.startswith("__")
        and (
            name in cell.variables or name not in marks or not shapes.is_marked(marks[name], value)
        )
    }
    # What cannot be sent is most likely the last run's, as in `if "file" in globals(): file.close()`.
    cell.before = {n: v for n, v in values.items() if n in cell.made and not probe(v).error}
    index = ModuleIndex(with_local=True)
    for name, value in values.items():
        if name not in cell.made:
            cell.inputs[name] = inputs[name]
            maker = next((other for other in reversed(cells) if name in other.made), None)
            if maker and shapes.is_marked(maker.made[name], value):
                maker.made[name] = shape_of(value)  # a job makes it, and changes it likewise
            elif is_edited(inputs[name], value) and not index.home(value):
                cell.edited_inputs.append(name)
    at = cells.index(replaced[0]) if replaced else len(cells)
    cells[:] = [*cells[:at], cell, *(other for other in cells[at:] if other not in replaced)]
