"""What a process keeps from job to job: its set-up cells' values, caches, and compiled code.

Everything else that came from the notebook is loaded again for each job.
"""

import copy
import functools
import marshal
import sys
from collections.abc import Callable, Collection
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ...analysis import generators
from ...analysis.instructions import SET
from ...analysis.observing.imports import when_imported
from ...analysis.snapshots import ATOMS
from ...shipping.definitions import loading
from ...shipping.modules.owners import OwnedUnpickler, is_mutable
from ...shipping.steps import SetupStep
from ...shipping.values import results
from .. import axes, restoring, seeding
from ..listening import listen
from . import reach
from .training import Training

_load_code = functools.cache(marshal.loads)


class ReusingUnpickler(OwnedUnpickler):
    """Gives the same code objects each time, since that is where torch.compile keeps its work."""

    def find_class(self, module: str, name: str) -> Any:
        return (
            _load_code
            if (module, name) == ("marshal", "loads")
            else super().find_class(module, name)
        )


class _Made(NamedTuple):
    values: dict[str, Any]
    contents: dict[str, Any]  # of those that are plain lists, dicts and sets
    inputs: dict[str, Any]  # the plain values that it read
    generators: dict[str, Any]  # the states of those that it seeded


class Kept:
    def __init__(self, local_modules: Collection[str]) -> None:
        self.caches: dict[str, Any] = {}  # the notebook's cached and jitted functions, by name
        self._made: dict[int, _Made] = {}  # by set-up cell
        self._local_modules, self._training = local_modules, Training()
        self._fresh: set[str] = set()  # the names that set-up cells have made again for this job
        self._classes: dict[type, set[str]] = {}
        self._seed = 0
        self.on_loaded: Callable[[], None] = lambda: None

    def begin(self, seed: int) -> None:
        self._fresh, self._seed = set(), seed
        loading.main_namespace().update(self.caches)

    def run_setup(self, step: SetupStep, unpickler: OwnedUnpickler) -> None:
        """Run the cell, unless it has run here before and nothing that it reads is another job's."""
        main, number = loading.main_namespace(), len(restoring.setup_done)
        reads = reach.names_read(step.code)
        inputs = {name: main[name] for name in reads - set(step.made) if name in main}
        plain = {name: value for name, value in inputs.items() if type(value) in ATOMS}
        own = {key.partition(".")[0] for key in step.swept} | {"current_job", SET}
        is_own = own & {*reads, *step.made} or not step.is_constant
        if is_own or self._fresh & inputs.keys() - plain.keys():
            step.code()
            self._fresh.update(step.made)
            return
        states = generators.states()
        if (made := self._made.get(number)) and made.inputs == plain:
            main.update(made.values)
            for name, contents in made.contents.items():
                _refill(main[name], contents)
        else:
            made = self._run_once(step, plain)
            self._fresh.update(step.made if number in self._made else ())
            if _holds_captured(made.values, unpickler):  # the next job gets another copy of that
                self._fresh.update(step.made)
            else:
                self._made[number] = made
                for name, value in made.values.items():
                    self._training.watch(name, value)
        if step.follows_notebook:  # the plan says where the next step's numbers begin
            for module, state in states.items():
                generators.set_state(module, state)
            return
        # So that a job draws the same numbers whether or not it was the one to run the cell.
        seeding.seed_libraries(seeding.derived(self._seed, number))
        for module, state in made.generators.items():
            generators.set_state(module, state)

    def _run_once(self, step: SetupStep, inputs: dict[str, Any]) -> _Made:
        seeded, main = set[str](), loading.main_namespace()

        def watch(name: str, module: Any) -> None:
            listen(module, generators.SEEDERS[name], lambda *_, **__: seeded.add(name))

        for name in generators.SEEDERS:
            when_imported(name, functools.partial(watch, name))
        step.code()
        values = {name: main[name] for name in step.made if name in main}
        contents = {k: copy.copy(v) for k, v in values.items() if type(v) in (list, dict, set)}
        return _Made(values, contents, inputs, {name: generators.state(name) for name in seeded})

    def loaded(self) -> None:
        """Note how things stand, just before the job's own code runs."""
        classes = set(loading.known_classes.values())
        self._classes = {cls: self._classes.get(cls) or set(vars(cls)) for cls in classes}
        self._training.watch_fitting(self._values())
        self.on_loaded()

    def end(self) -> None:
        """Keep the notebook's caches, emptying those whose function reads what this job has set."""
        main, arrived = loading.main_namespace(), results.arrived
        changed = {name for name in main if name not in arrived or arrived[name] is not main[name]}
        changed |= (
            {key.partition(".")[0] for key in (*axes.values, *axes.paths)}
            | self._fresh
            | {"current_job"}
        )
        made = self._values()
        found = {k: v for k, v in arrived.items() if _is_caching(v) and k not in self._fresh}
        self.caches = {name: value for name, value in found.items() if name not in made}
        stale = [value for value in found.values() if reach.names_read(value) & changed]
        if axes.paths:  # it may lead into a module
            stale += filter(_is_caching, self._in_modules().values())
        for function in stale:
            getattr(function, reach.CACHING[type(function).__name__])()
        for cls, names in self._classes.items():
            for name in vars(cls).keys() - names:
                type.__delattr__(cls, name)
        loading.used_classes.update(self._classes)

    def trained(self) -> str | None:
        return self._training.trained(self._in_modules() | self.caches | self._values())

    def _values(self) -> dict[str, Any]:
        return {name: value for made in self._made.values() for name, value in made.values.items()}

    def _in_modules(self) -> dict[str, Any]:
        modules = (sys.modules[name] for name in self._local_modules if name in sys.modules)
        return {
            f"{m.__name__}.{k}": v for m in modules for k, v in vars(m).items() if k[:2] != "__"
        }


def _is_caching(value: object) -> bool:
    return type(value).__name__ in reach.CACHING


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if type(container) is list else container.update)(contents)


def _holds_captured(values: dict[str, Any], unpickler: OwnedUnpickler) -> bool:
    """Whether they hold a part of the notebook's values, as an optimiser holds a model's weights."""
    loaded = unpickler.memo.copy().values()
    captured = {id(each) for each in loaded if is_mutable(type(each)) and not _is_code(each)}
    return not captured.isdisjoint(reach.held_by(values.values()))


def _is_code(value: object) -> bool:
    return isinstance(value, type | FunctionType | ModuleType) or _is_caching(value)
