"""A job's new interpreter, which imports the libraries before it is told which job it runs."""

import os
from pathlib import Path

from ... import system
from ...shipping.manifest import Manifest
from ...store.layout import PayloadPaths
from ...worker import entry, session
from .. import preloading
from ..loop import Link


def main() -> None:
    options, [notes] = system.started_with()
    system.die_with_parent(options["parent"])
    system.receive_signals()
    payload = PayloadPaths(Path(options["payload"]))
    manifest = Manifest.read(payload)
    session.prepare_interpreter(manifest, payload)
    banned = preloading.preload(manifest, options["banned"]) if options["preload"] else ""
    Link(notes).send({"ban": banned} if banned else {"ready": True})
    if not banned:
        entry.run(manifest, payload, notes)
    os._exit(0)
