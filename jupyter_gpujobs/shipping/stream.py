"""The pickles that a job loads, in one stream so that they share their objects.

First come the modules' updates and the plan's steps, in the notebook's order; then the function, and
the globals that it does not hold. The configs have pickles of their own, which may refer into these.
"""

import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from ..analysis.reading.bytecode import IDENTIFIER, looks_names_up
from ..analysis.snapshots import ATOMS
from ..store.layout import PayloadPaths
from ..store.records import AnyDict
from .definitions.loading import is_named_by_its_module, main_namespace
from .modules import updates
from .modules.owners import Held, OwnedPickler, is_mutable
from .modules.state import ModuleState
from .modules.updates import Update
from .prelude import Prelude
from .steps import START, SetupStep
from .values.buffers import DataFile, Digests, Extent
from .values.config_values import ConfigPacker, Function
from .values.diagnosis import ShippingError, shipping_error
from .values.pickler import Call, Dependencies
from .values.probe import probe


@dataclass
class Inputs:
    """What is to be pickled."""

    title: str
    function: object
    configs: Sequence[AnyDict]
    prelude: Prelude
    modules: ModuleState
    held: Held = field(default_factory=dict)  # objects of local modules
    subclasses: dict[str, type] = field(default_factory=dict)  # that the code may list
    tables: list[object] = field(default_factory=list)  # of modules, with an item that is sent too

    def leaves_out(self, name: str) -> bool:
        """Whether a job gets this global from its config or its plan."""
        return name in self.prelude.left_out


class PickleStream:
    def __init__(self, inputs: Inputs, payload: PayloadPaths, digests: Digests) -> None:
        self._inputs, self._main, self.found = inputs, main_namespace(), Dependencies()
        self.data, self.extents, self.file = DataFile(digests), list[Extent](), io.BytesIO()
        owners, collect = inputs.modules.owners, self.data.collector(self.extents)
        self.pickler = pickler = OwnedPickler(
            owners, self.file, self.found, inputs.leaves_out, collect
        )
        self.given = inputs.configs
        self.count = 0  # of the pickles before the function's
        self.imports: dict[int, int] = {}  # by its event's number, how many pickles precede each
        self._early_keys: set[str] = set()  # of the configs, which the plan's steps read
        self._write_prelude()
        self.dump(inputs.title, inputs.function)
        self.named = self._named_by_configs() | inputs.subclasses | inputs.prelude.given
        self.dump(
            "globals()",
            self.named | ({START: inputs.prelude.start} if inputs.prelude.start else {}),
        )
        self.extents = self.data.shortened(self.extents)
        self.shipped = self.globals(self.found.names)
        self.needed = list(self.found.modules)  # not what only some configs need
        loaded = Function(
            self.shipped, pickler.memo.copy, pickler.met, inputs.leaves_out, self._early_keys
        )
        self.configs = ConfigPacker(digests, self.found, owners, loaded, payload)
        try:
            self.jobs = self.configs.pack(inputs.configs)
        except ShippingError as error:
            error.names = self.found.names
            raise

    def dump(self, label: str, value: object) -> None:
        try:
            self.pickler.dump(value)
        except Exception as error:
            failure = shipping_error(label, value, self.pickler.last_seen, error)
            failure.names = self.found.names
            raise failure from None

    def _add(self, label: str, *values: object) -> None:
        """Add a pickle to the prelude, that loads as the last of these."""
        self.dump(label, Call(updates.last, *values))
        self.count += 1

    def _write_prelude(self) -> None:
        inputs, modules, prelude = self._inputs, self._inputs.modules, self._inputs.prelude
        modules.owners.made = {}
        made = {id(value): (value, k) for k, value in prelude.made.items() if _has_identity(value)}
        events: dict[int, Update | None] = dict(modules.updates())
        events |= dict.fromkeys(modules.imports.wanted)
        order: list[tuple[float, int, Update | SetupStep | None]] = [
            (at, -1, step) for at, step in zip(prelude.positions, prelude.steps, strict=True)
        ]
        for number, update in events.items():
            is_last = (
                update and made and made.keys() & probe(update, keep_inside=True).inside.keys()
            )
            order.append((float("inf") if is_last else modules.position(number), number, update))
        order.sort(key=lambda each: each[:2])
        held, waiting = dict(inputs.held), set(modules.imports.names())
        for position, number, each in order:
            if isinstance(each, SetupStep):
                self._write_held(held, waiting)
                self._write_step(each)
            elif each:
                self._refer_to(made if position == float("inf") else {})
                self._add(str(each.place), Call(updates.apply, each))
            else:
                self.imports[number] = self.count
                waiting.discard(modules.imports.wanted[number].name)
        self._refer_to(made)
        if inputs.tables:
            self._add("a module's table", *inputs.tables, None)
        if inputs.subclasses and not prelude.steps:  # ahead of the function, to keep their order
            self._add("a subclass", *inputs.subclasses.values(), None)

    def _write_held(self, held: Held, waiting: Collection[str]) -> None:
        """Fill the imported modules' objects now. Later, that would undo a step's work on them."""
        if ready := [key for key, (_, place) in held.items() if place.module not in waiting]:
            self._add("a module's object", *(held.pop(key)[0] for key in ready), None)

    def _write_step(self, step: SetupStep) -> None:
        keys = sorted(set(step.keys) - self._early_keys)
        self._early_keys.update(keys)
        given = (config[key] for config in self._inputs.configs for key in keys if key in config)
        values = {id(value): value for value in given if type(value) not in ATOMS}
        self._add("a statement that runs again", *values.values(), step)

    def _refer_to(self, made: dict[int, tuple[Any, str]]) -> None:
        """From here on, send what the steps make by its name, unless a step was given the kernel's."""
        if made and not self._inputs.modules.owners.made:
            pickled = self.pickler.memo.copy()
            self._inputs.modules.owners.made = {k: v for k, v in made.items() if k not in pickled}

    def globals(self, names: Collection[str]) -> dict[str, Any]:
        present = sorted(name for name in names if name in self._main)
        return {name: self._main[name] for name in present if not self._inputs.leaves_out(name)}

    def _named_by_configs(self) -> dict[str, Any]:
        """What code such as `globals()[model_name]` may reach through a config's strings."""
        if not any(looks_names_up(each.__code__) for each in self.found.functions):
            return {}
        texts = {v for config in self._inputs.configs for v in config.values() if type(v) is str}
        return self.globals(set(IDENTIFIER.findall(" ".join(texts))))


def _has_identity(obj: Any) -> bool:
    if isinstance(obj, type | FunctionType):
        return not is_named_by_its_module(obj)
    return is_mutable(type(obj)) or bool(probe(obj).error)
