"""A warm process: imports libraries for a kernel before any sweep needs them, and forks supervisors.

Each supervisor at once forks its sweep's base template, so that a sweep is the same tree of
processes whether it began warm or cold, and needs nothing more of this one. This one sees no card.
Rejected: serving templates to a supervisor that is not their ancestor, and so cannot end them all.
"""

import atexit
import contextlib
import os
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from . import supervisor, system
from .analysis.modules.origins import is_installed_path
from .local import preloading
from .local.forking import imports, template
from .local.forking.freshness import Freshness
from .local.keeper_factories import BaseTemplate, template_options
from .local.loop import Link, Loop
from .store.diagnostics import log_diagnostic
from .store.records import AnyDict
from .system import forking
from .worker import children, session

_DRAWS = "draws random numbers"  # fine before seeding, so for a sweep that needs it


def main() -> NoReturn:
    forking.ignore_interrupts(True)  # VS Code sends them to all of a kernel's descendants
    _WarmProcess(system.started_with()[0]).run()


class _WarmProcess:
    def __init__(self, options: AnyDict) -> None:
        self._options, self._environment = options, dict(os.environ)
        self._link, self._loop = Link(options["link"]), Loop()
        self._seconds: dict[str, float] = {}  # that each import took
        self._groups: list[int] = []  # of the supervisors that it has started
        self._ends_at, self._told = 0.0, -1
        session.resemble_kernel(options["path"], [""])
        children.replace_main(None)
        self._freshness = Freshness()

    def run(self) -> NoReturn:
        self._import([])
        self._loop.watch(self._link.fileno(), self._read)
        while time.monotonic() < self._ends_at and os.getppid() == self._options["parent"]:
            self._loop.run_once(1.0)
        self._end()

    def _end(self) -> NoReturn:
        if not any(map(forking.has_group, self._groups)):  # which may need what the imports made
            imports.removals.close()
            atexit._run_exitfuncs()
        os._exit(0)

    def _read(self) -> None:
        if (messages := self._link.receive()) is None:
            self._ends_at = 0
            return
        for message in (each for each in messages if "folder" in each):
            self._start_supervisor(message)
        self._import([name for each in messages for name in each.get("import", ())])

    def _import(self, more: list[str]) -> None:
        names = self._options["names"] = [*self._options["names"], *more]
        refused = tuple(f"{name}." for name in self._options["refused"])
        system.die_with_parent(self._options["parent"])  # an import may hang
        with preloading.batch(), _giving_way():
            for name in names:
                if not (name in sys.modules or f"{name}.".startswith(refused)):
                    self._import_one(name)
                elif name not in sys.modules and not self._options["follows_notebook"]:
                    break  # a sweep's jobs must import the rest after it
        forking.outlive_parent()
        self._ends_at = time.monotonic() + self._options["lifetime"]
        changes = {k: v for k, v in os.environ.items() if self._environment.get(k) != v}
        if self._told != len(names):
            self._told = len(names)
            loaded = [name for name in names if name in sys.modules]
            status = {"asked": len(names), "loaded": loaded, "seconds": self._seconds}
            self._link.send(status | {"variables": changes})

    def _import_one(self, name: str) -> None:
        began, before = time.process_time(), set(sys.modules)
        try:
            with self._freshness.recording():
                why = _DRAWS if imports.load(name) else ""
        except preloading.UnsafeImport:
            why = template.UNSAFE
        new = (getattr(sys.modules[each], "__dict__", {}) for each in sys.modules.keys() - before)
        files = [file for each in new if isinstance(file := each.get("__file__"), str)]
        files = [file for file in files if os.path.isabs(file)]
        if not all(is_installed_path(file) or not os.path.exists(file) for file in files):
            why = why or template.PER_CARD  # it reached a local module, which a sweep has frozen
        if imports.seen_variables or forking.has_gpu_monitor():  # a supervisor starts that itself
            why = why or template.PER_CARD
        if why:  # an import cannot be undone, so start again without it
            imports.removals.close()
            self._options["refused"][name] = why
            forking.start_again("warm", self._options, [self._link.fileno()], self._environment)
        self._freshness.add(files)
        self._seconds[name] = time.process_time() - began

    def _start_supervisor(self, request: AnyDict) -> None:
        descriptors, self._link.descriptors = self._link.descriptors, []
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if self._freshness.has_changed():
            self._end()  # the kernel then starts this sweep cold, and another of us
        if (child := forking.fork()) == 0:
            try:
                forking.start_session()
                if forking.fork() == 0:  # an orphan, and so no descendant of the kernel
                    self._become_supervisor(request, *descriptors)
            except BaseException:
                log_diagnostic(f"A warm start failed: {traceback.format_exc()}")
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)
        os.waitpid(child, 0)
        self._groups.append(child)

    def _become_supervisor(
        self, request: AnyDict, lock: int, listener: int, output: int, log: int, go: int
    ) -> NoReturn:
        forking.ignore_interrupts(False)
        self._link.close()
        # The kernel may have given up waiting, and have started another supervisor.
        system.send(go, b"?")
        if not system.receive(go)[0]:
            os._exit(1)
        os.close(go)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        imports.disown_removals()
        ours, theirs = system.connected_pair()
        options = template_options(theirs, [lock], Path(request["payload"]))
        if (base := forking.fork()) == 0:
            for descriptor in (ours, listener, output):
                os.close(descriptor)
            warmth = {"is_warm": True, "refused": self._options["refused"]}
            template.run(options | warmth, self._environment)
        os.close(options["link"])
        os.dup2(output, 1)
        os.close(output)
        os.environ["GPUJOBS_RUNTIME_DIR"] = request["runtime"]
        listening = system.Listener(request["address"], listener)
        supervisor.serve(request["folder"], lock, listening, BaseTemplate(base, Link(ours)))


@contextlib.contextmanager
def _giving_way() -> Iterator[None]:
    """Pause between modules while other work wants every core.

    Rejected: `nice`, which jobs would inherit, and which only root can undo.
    """
    sys.meta_path.insert(0, finder := _Pauser())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class _Pauser:
    _looked = 0.0

    def find_spec(self, *_: Any, **__: Any) -> None:
        if time.monotonic() - self._looked > 0.02:
            for _try in range(10):
                if not forking.is_busy():
                    break
                time.sleep(0.02)
            self._looked = time.monotonic()
