"""Keeping a kernel's warm processes, and choosing one that a sweep could not tell from a cold start."""

import contextlib
import functools
import itertools
import math
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .. import system
from ..analysis.modules.history import Import
from ..analysis.modules.origins import is_kernel_machinery, is_standard, shell
from ..errors import UsageValueError
from ..local.environment import common_environment, thread_variables
from ..local.loop import Link
from ..shipping.manifest import Manifest
from ..shipping.modules import watching
from ..shipping.packing import LAZY_IMPORTS, import_path
from ..store.layout import INSIDE_A_JOB, PayloadPaths, SweepPaths
from ..store.options import NO_CARDS
from ..store.records import AnyDict
from ..system import forking
from . import waiting

_MOST = 2
_LIFETIME = 900.0  # seconds without a cell or a launch
_PATIENCE = 2.0  # seconds for one that says that it is ready
_LAZY = {lazy for _, lazy in LAZY_IMPORTS.values()}
Ending = Callable[[], bytes]  # waits for a supervisor's last words


class _Surroundings(NamedTuple):
    environment: dict[str, str]
    path: list[str]
    directory: str
    inherited: object  # the rest that a child has from its parent


class _Warm:
    def __init__(self, surroundings: _Surroundings, follows_notebook: bool) -> None:
        self.surroundings, self.follows_notebook = surroundings, follows_notebook
        self.asked: dict[str, None] = {}
        self._status: AnyDict = {"asked": -1, "loaded": [], "seconds": {}, "variables": {}}
        environment, path, directory, _ = surroundings
        ours, theirs = system.connected_pair()
        options = {"parent": os.getpid(), "link": theirs, "path": path}
        options |= {"names": [], "refused": {}, "lifetime": _lifetime()}
        options["follows_notebook"] = follows_notebook
        self._link, self.is_alive = Link(ours, _PATIENCE), True
        with contextlib.closing(Link(theirs)):
            self._process = system.spawn(
                "warm",
                options,
                [theirs],
                env=environment | thread_variables(environment, 1) | NO_CARDS,  # it has no lease
                cwd=directory,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        threading.Thread(target=self._process.wait, name="gpujobs-warm", daemon=True).start()

    @property
    def is_ready(self) -> bool:
        return bool(self._status["asked"] == len(self.asked))

    def listen(self, patience: float = 0) -> None:
        """Take in what it has said, waiting that long for it to be ready."""
        while self.is_alive and system.wait([self._link.fileno()], patience * (not self.is_ready)):
            if (messages := self._link.receive()) is None:
                self.close()
            self._status = messages[-1] if messages else self._status

    def ask(self, names: Iterable[str]) -> None:
        """Have it import these too. Any message puts its end off."""
        parts = (itertools.accumulate(name.split("."), "{}.{}".format) for name in names)
        new = [name for name in dict.fromkeys(itertools.chain(*parts)) if name not in self.asked]
        self.asked |= dict.fromkeys(new)
        if new or self.is_ready:
            self._send({"import": new})

    def suits(self, wanted: _Surroundings) -> bool:
        """A variable that its own imports have set may have that value too, as in the kernel."""
        environment, *rest = self.surroundings
        variables = self._status["variables"].items()
        alike = {name: value for name, value in variables if wanted.environment.get(name) == value}
        if not self.is_ready:  # there is no telling yet which those are
            alike = {k: v for k, v in wanted.environment.items() if k not in environment}
        return wanted == (environment | alike, *rest)

    def may_serve(self, manifest: Manifest) -> bool:
        """Whether it has imported what the jobs begin with, and no more than the notebook has too."""
        order = _libraries(_needs(manifest))
        had = _libraries(self._status["loaded"] if self.is_ready else self.asked)
        if (had := [name for name in had if name in order]) != order[: len(had)]:
            return False
        needed = [f"{name}." for name in _needs(manifest)]
        extras = [n for n in self.asked if not any(each.startswith(f"{n}.") for each in needed)]
        if self.is_ready:  # the rest were refused, or came with another
            extras = [name for name in extras if name in self._status["seconds"]]
        packages = {_package(name) for name in extras} - set(map(_package, needed))
        changed = {_package(name) for name in (*manifest.later_changes, *manifest.later_imports)}
        are_shared = all(name in sys.modules or name in _LAZY for name in extras)
        return not extras or (
            are_shared and not manifest.prepares_imports and not packages & changed
        )

    def worth(self, manifest: Manifest) -> float:
        """About the seconds that it saves. What the jobs do not need makes each fork slower."""
        packages, seconds = set(map(_package, manifest.imports)), self._status["seconds"]
        return 0.2 + sum(s if _package(n) in packages else -s / 4 for n, s in seconds.items())

    def start_supervisor(self, request: AnyDict, descriptors: list[int]) -> Ending | None:
        (go, their_go), (output, their_output) = system.connected_pair(), system.pipe()
        lock, listener, log = descriptors
        self._send(request, [lock, listener, their_output, log, their_go])
        for descriptor in (their_output, their_go):
            os.close(descriptor)
        with contextlib.closing(Link(go)), contextlib.suppress(OSError):
            if system.wait([go], _PATIENCE) and system.receive(go)[0]:
                system.send(go, b"!")
                return functools.partial(_ending, output)
        os.close(output)
        self._process.kill()  # it may hold copies of the lock
        self.close()
        return None

    def close(self) -> None:
        self._link.close()
        self.is_alive = False
        if not self.is_ready:
            self._process.kill()

    def _send(self, message: AnyDict, descriptors: list[int] | None = None) -> None:
        with contextlib.suppress(OSError):
            self._link.send(message, descriptors or [])


def _ending(output: int) -> bytes:
    with open(output, "rb") as file:
        return file.read()


_warm: list[_Warm] = []  # least recently used first
_lock = threading.RLock()


def _lifetime() -> float:
    text = os.environ.get("GPUJOBS_WARM_SECONDS") or str(_LIFETIME)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= math.inf:
            return float(text)
    raise UsageValueError(
        f"GPUJOBS_WARM_SECONDS must be a number of seconds, or 0 for no warm processes, not {text!r}."
    )


def _package(name: str) -> str:
    return name.partition(".")[0]


def _libraries(names: Iterable[str]) -> list[str]:
    packages = dict.fromkeys(map(_package, names))
    return [name for name in packages if not (is_standard(name) or is_kernel_machinery(name))]


def _needs(manifest: Manifest) -> list[str]:
    return [*manifest.imports, *([] if manifest.sets_environment else manifest.likely_imports)]


def _current() -> bool:
    """Drop those that have ended. Returns whether this process should have any."""
    is_on = waiting.in_kernel() or bool(shell() and waiting.is_interactive())
    is_on = is_on and system.CAN_FORK and not os.environ.get(INSIDE_A_JOB) and _lifetime() > 0
    for warm in _warm:
        warm.listen() if is_on else warm.close()
    _warm[:] = [warm for warm in _warm if warm.is_alive]
    return is_on


def _use(warm: _Warm, names: Iterable[str]) -> None:
    _warm[:] = [*(other for other in _warm if other is not warm), warm]
    while len(_warm) > _MOST:
        _warm.pop(0).close()
    warm.ask(names)


def start_supervisor(
    paths: SweepPaths, address: str, payload: PayloadPaths, descriptors: list[int]
) -> Ending | None:
    """Fork the sweep's supervisor from a warm process, if one suits. Then prepare for the next."""
    with _lock:
        if not _current() or (manifest := Manifest.read(payload)).argv != [""]:
            return None
        environment = common_environment(manifest.inherited_env, manifest.env)
        wanted = _Surroundings(
            environment, manifest.path, manifest.directory or ".", forking.inherited()
        )
        for each in (each for each in _warm if not each.asked):
            each.listen(_PATIENCE)  # it is only starting, and is ahead of a new supervisor
        usable = [each for each in _warm if each.suits(wanted) and each.may_serve(manifest)]
        usable = [each for each in usable if each.is_alive and each.worth(manifest) > 0]
        warm = max(usable, key=lambda each: (each.is_ready, each.worth(manifest)), default=None)
        request = {"folder": str(paths.folder), "payload": str(payload.folder)}
        request |= {"address": address, "runtime": str(system.runtime_folder())}
        ending = warm.start_supervisor(request, descriptors) if warm and warm.is_ready else None
        with contextlib.suppress(OSError):  # it only saves time
            _use(warm if warm and warm.is_alive else _Warm(wanted, False), _needs(manifest))
        return ending


def follow_notebook() -> None:
    """From now on, after each cell, have what the notebook has imported imported in the background."""
    if shell() and _after_cell not in shell().events.callbacks["post_run_cell"]:
        shell().events.register("post_run_cell", _after_cell)
        _follow(list)


def _after_cell(result: object) -> None:
    _follow(_notebooks_imports)


def _follow(imports: Callable[[], list[str]]) -> None:
    with _lock, contextlib.suppress(Exception):  # a launch says what is wrong
        if not _current():
            return
        environment = common_environment(None, {})
        here = _Surroundings(environment, import_path(), os.getcwd(), forking.inherited())
        for warm in _warm:
            warm.close() if warm.follows_notebook and not warm.suits(here) else warm.ask([])
        _current()
        names = imports()
        own = next((warm for warm in _warm if warm.follows_notebook), None)
        if own:
            own.ask(names)
        elif len(_warm) < _MOST:
            _use(_Warm(here, True), names)


def _notebooks_imports() -> list[str]:
    events = (each for each in watching.start().watch.history if isinstance(each, Import))
    names = [each.name for each in events if not (each.is_local or each.is_lazy)]
    packages = _libraries(names)
    names = [name for name in names if _package(name) in packages and name in sys.modules]
    return names + [lazy for top, (_, lazy) in LAZY_IMPORTS.items() if top in packages]
