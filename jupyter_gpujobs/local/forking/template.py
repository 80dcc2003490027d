"""A template: imports a job's installed libraries once, never runs user code, and forks.

A sweep's base template does the imports, and forks a template for each set of cards. That takes on
the cards' environment variables, and forks keepers.

Rejected: forking the kernel, which fails once it has used CUDA and copies locks held by its threads.
Rejected: preloading what earlier jobs imported, which makes a result depend on the jobs before it.
"""

import atexit
import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ... import system
from ...shipping.manifest import Manifest
from ...store.diagnostics import log_diagnostic
from ...store.layout import PayloadPaths
from ...store.records import AnyDict
from ...system import forking
from ...worker import session
from .. import keeper, preloading
from ..environment import Changes, changed
from ..loop import Link
from . import imports, threads
from .starter import Forker

# Why a warm process has left an import out: no template may have it, or only one for a set of cards.
UNSAFE, PER_CARD = "unsafe", "per card"


def main() -> None:
    run(system.started_with()[0], dict(os.environ))


def run(options: AnyDict, environment: dict[str, str]) -> NoReturn:
    """Be the template that `options` describe. `environment` is the one that imports began with."""
    system.die_with_parent(options["parent"])
    payload = PayloadPaths(Path(options["payload"]))
    manifest = Manifest.read(payload)
    is_warm = options.pop("is_warm", False)
    if is_warm and any(name in sys.modules for name in manifest.modules):  # a local one hides it
        _start_again(options | {"refused": {}}, environment)
    session.prepare_interpreter(manifest, payload)
    _serve(options, environment, manifest, payload)


def _serve(
    options: AnyDict, environment: dict[str, str], manifest: Manifest, payload: PayloadPaths
) -> NoReturn:
    left_out = (UNSAFE, PER_CARD) if options["is_base"] else (UNSAFE,)
    refused = tuple(f"{name}." for name, why in options["refused"].items() if why in left_out)
    with imports.removals:
        banned = preloading.preload(manifest, options["banned"], refused, imports.load)
        if not banned and options["is_base"]:
            _fork_templates(options, environment, manifest, payload)
        elif not banned:
            _fork_keepers(options, manifest, payload)
    # An import cannot be undone, so start again without it. Requests wait in the socket.
    if banned:
        _start_again(options | {"banned": [*options["banned"], banned]}, environment)
    atexit._run_exitfuncs()
    os._exit(0)


def _start_again(options: AnyDict, environment: dict[str, str]) -> NoReturn:
    descriptors = [options["link"], *options["held"]]
    forking.start_again("local.forking.template", options, descriptors, environment)


def _fork_templates(
    options: AnyDict, environment: dict[str, str], manifest: Manifest, payload: PayloadPaths
) -> None:
    link, base = Link(options["link"]), os.getpid()

    def become_template(variables: Changes, descriptor: int) -> None:
        link.close()
        for other in link.descriptors:
            os.close(other)
        own = options | {"parent": base, "link": descriptor, "is_base": False}
        whole = changed(environment, variables)
        system.die_with_parent(base)
        if any(whole.get(name) != seen for name, seen in imports.seen_variables.items()):
            _start_again(own, whole)
        imports.disown_removals()
        os.environ.update(
            changed({}, {k: v for k, v in variables.items() if v != environment.get(k)})
        )
        for name in environment.keys() - whole.keys():
            os.environ.pop(name, None)
        threads.follow(environment, whole)
        _serve(own, whole, manifest, payload)

    while (requests := link.receive()) is not None:
        system.reap()
        for variables in requests:
            descriptor = link.descriptors.pop(0)
            _in_child("A template", functools.partial(become_template, variables, descriptor))
            os.close(descriptor)
    with contextlib.suppress(ChildProcessError):  # they may still need what we are to remove
        while True:
            os.waitpid(-1, 0)


def _fork_keepers(options: AnyDict, manifest: Manifest, payload: PayloadPaths) -> None:
    link = options["link"]

    def become_keeper(descriptor: int) -> None:
        os.close(link)
        imports.disown_removals()
        keeper.serve(own := Link(descriptor), Forker(own, manifest, payload, options["held"]))

    while (received := system.receive(link))[0]:
        system.reap()
        for descriptor in received[1]:
            _in_child("A keeper", functools.partial(become_keeper, descriptor))
            os.close(descriptor)


def _in_child(who: str, work: Callable[[], None]) -> None:
    if forking.fork() == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            log_diagnostic(f"{who} crashed: {traceback.format_exc()}")
        finally:
            os._exit(1)
