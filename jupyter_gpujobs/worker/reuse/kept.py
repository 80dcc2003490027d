"""What a process keeps from job to job: the results of calls that would give the same again.

Those are the plan's constant steps, and the misses of the user's caches. Everything else that came
from the notebook is loaded again for each job, and each job's caches begin empty.
"""

import functools
import marshal
import os
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from ...analysis import generators
from ...analysis.instructions import MIX
from ...analysis.modules.origins import stamp
from ...shipping import job_notices
from ...shipping.definitions.loading import main_namespace
from ...shipping.fingerprint import Fingerprinter
from ...shipping.modules.owners import OwnedUnpickler
from ...shipping.modules.updates import replace_items
from ...shipping.steps import SetupStep
from ...shipping.values.buffers import Digests
from .. import draws, module_code, reporting, restoring
from . import effects
from .looking import Contents, Look
from .modules import Modules
from .surroundings import ProcessState

_load_code = functools.cache(marshal.loads)


class ReusingUnpickler(OwnedUnpickler):
    """Gives the same code objects each time, since that is where torch.compile keeps its work."""

    def find_class(self, module: str, name: str) -> Any:
        is_code = (module, name) == ("marshal", "loads")
        return _load_code if is_code else super().find_class(module, name)


@dataclass(eq=False)
class _Call:
    """A call that has been made: all that it depended on, and all that it did."""

    title: str
    inputs: dict[str, str]
    surroundings: ProcessState
    files: dict[str, object]  # that it read, with their stamps
    needs: dict[str, object]  # the states of the generators that it drew from before seeding them
    leaves: generators.States
    result: object
    names: dict[str, object]  # that it assigned
    digest: object
    contents: Contents

    def look(self) -> Look:
        return Look([self.result, *self.names.values()], is_kept=True)


class Kept:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._calls: dict[Hashable, dict[Hashable, _Call]] = {}  # by function, and by arguments
        self._used: list[_Call] = []  # by this job
        self._is_busy = False

    @property
    def is_empty(self) -> bool:
        return not any(self._calls.values())

    def run_setup(self, step: SetupStep) -> None:
        if not step.is_constant or step.keys or step.swept:
            step.code()
        else:
            title = ", ".join(step.made) or "a set-up cell"
            # The plan says where the random numbers of a cell's steps begin.
            self.call(len(restoring.setup_done), title, step.code, (), 1, not step.follows_notebook)

    def inputs(self, code: object, arguments: object = ()) -> dict[str, str]:
        """Digests of all that the code can reach. A kept object is looked at, and not pickled."""
        values = (v for each in self._used for v in (each.result, *each.names.values()))
        named = {
            id(v): (v, repr((id(v), look.digest)))
            for v in values
            if (look := Look([v], is_kept=True)).mutable()
        }
        found = Fingerprinter(Digests(), lambda name: False, named)
        found.add("(arguments)", arguments)
        found.add("(code)", code)
        replicate = os.getenv(draws.REPLICATE, "") * (
            MIX in found.parts or bool(module_code.replaced)
        )
        return found.parts | {"(modules)": repr(self._modules.digests()), "(replicate)": replicate}

    def call(
        self,
        key: Hashable,
        title: str,
        code: Any,
        arguments: tuple[Any, ...],
        most: int,
        follows_job: bool = True,
    ) -> Any:
        """Give what `code(*arguments[0], **arguments[1])` gives, and do what it does."""
        run = functools.partial(code, *arguments[0], **arguments[1]) if arguments else code
        if self._is_busy or threading.current_thread() is not threading.main_thread():
            return run()
        self._is_busy = True
        try:
            inputs, calls = self.inputs(code, arguments), self._calls.setdefault(key, {})
            if (known := calls.pop(inputs["(arguments)"], None)) and self._holds(known, inputs):
                main_namespace().update(known.names)
                for name, state in known.leaves.items():
                    generators.set_state(name, state)
                result = known.result
            else:
                del known
                while len(calls) >= most:  # first, as each may hold a model
                    del calls[next(iter(calls))]
                result, known = self._record(title, run, inputs, follows_job)
            if known:
                calls[inputs["(arguments)"]] = known
                self._used.append(known)
            return result
        finally:
            self._is_busy = False

    def _holds(self, call: _Call, inputs: dict[str, str]) -> bool:
        return (
            call not in self._used  # or the job's own cache has dropped it, and expects a new one
            and all(inputs.get(name) == was for name, was in call.inputs.items())
            and call.surroundings.holds()
            and all(_start_of(name) == state for name, state in call.needs.items())
            and all(stamp(path) == was for path, was in call.files.items())
        )

    def _record(
        self, title: str, run: Any, inputs: dict[str, str], follows_job: bool
    ) -> tuple[object, _Call | None]:
        main, channel = main_namespace(), reporting.channel
        assert channel
        names, surroundings, uses = dict(main), ProcessState(), channel.uses
        states = generators.states()
        starts = {name: _start_of(name) for name in states}
        given = [run, *(names[name] for name in inputs if name in names)]
        before, modules = Look(given).digest, self._modules.digests()
        with effects.watched(states) as seen:
            result = run()
        now, after = generators.states(), Look(given)
        moved = {
            k: v
            for k, v in now.items()
            if v != states.get(k) and (k in states or not generators.is_fresh(k, v))
        }
        needs = {k: starts.get(k) for k in moved.keys() - seen.seeded if follows_job}
        bound = {
            k: v for k, v in main.items() if names.get(k, main) is not v and not k.startswith("__")
        }
        made = Look([result, *bound.values()], is_kept=True)
        kept = Look(v for each in self._used for v in (each.result, *each.names.values()))
        is_pure = (
            (before, uses) == (after.digest, channel.uses)
            and names.keys() <= main.keys()
            and modules.items() <= self._modules.digests().items()
            and surroundings.holds()
            and not (seen.is_unrepeatable or effects.reads_the_clock(run, after.found.code))
        )
        if not (is_pure and made.is_whole) or made.shares_with(after, apart_from=kept):
            return result, None
        files = {path: stamp(path) for path in seen.read}
        inputs["(modules)"] = repr(self._modules.digests())  # with those that it has imported
        call = (title, inputs, ProcessState(), files, needs, moved, result, bound)
        return result, _Call(*call, made.digest, made.shallow_copy())

    def end(self) -> None:
        """Drop what this job has changed, unless that can be undone."""
        for call in self._used:
            if call.look().digest != call.digest:
                for container, items in call.contents:
                    replace_items(container, items)
            if call.look().digest != call.digest:
                self._calls = {
                    key: {k: v for k, v in calls.items() if v is not call}
                    for key, calls in self._calls.items()
                }
                job_notices.found[
                    f"A job changed {call.title}, so the next one makes that again, and reuse saves "
                    "little there. To keep it, have each job change a copy."
                ] = None
        self._used = []


def _start_of(name: str) -> object:
    return generators.state(name), os.getenv(draws.REPLICATE)
