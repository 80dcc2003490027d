"""Launching a stored sweep afresh from its payload, with no notebook."""

import dataclasses
import json
import mmap
import os
from pathlib import Path
from typing import Any

from .. import secrets
from ..errors import UsageValueError
from ..model import provenance
from ..model.view import SweepView
from ..shipping import packing
from ..shipping.manifest import PYTHON, Manifest
from ..store import options as options_
from ..store.layout import PayloadPaths, StoreError, SweepPaths
from ..store.options import LaunchSpec, flag
from ..store.records import Record
from . import notices, searching
from .starting import Start
from .sweep import Sweep


def repeat(stored: SweepView, name: str, given: dict[str, Any]) -> Sweep:
    """Run its latest code on its configs, here. `given` are options that replace its own."""
    state, source = stored.state, stored.reader.paths
    payload, checked = (
        source.payload(state.spec.payload),
        options_.check(given | {"name": name}, flag),
    )
    if not payload.manifest.exists():
        raise StoreError(
            f"The sweep {state.name!r} has not kept its code. Only one with a name does, from release "
            "0.2.0 on. Launch it from its notebook, with a name."
        )
    if SweepPaths.named(name).folder.resolve() == source.folder.resolve():
        raise UsageValueError(f"{name!r} is the stored sweep itself. Give another {flag('name')}.")
    if (manifest := Manifest.read(payload)).python != PYTHON:
        raise UsageValueError(
            f"{state.name!r} needs Python {manifest.python}, and this is {PYTHON}."
        )
    for missing in (each for each in manifest.needed_secrets if each not in os.environ):
        raise UsageValueError(str(secrets.MissingSecret(missing)))
    spec = _spec(state.spec, {each: getattr(checked, each) for each in given})
    checked.base_seed = spec.base_seed
    with notices.gathering() as told:
        if stored.mixes_code:
            notices.warn(f"Some jobs of {state.name!r} ran older code. Here all run its latest.")
        start = Start(state.title, spec, checked)
        shipment = _shipment(stored, payload, spec.payload)
        moved = manifest.moved_here(packing.import_path())
        shipment.files[payload.manifest.name] = [moved.encode(secrets.Secrets())]
        search = _search(payload, spec, shipment) if spec.search else None
        return Sweep(start.submit(shipment, search, 0, told))


def _spec(stored: LaunchSpec, changes: Record) -> LaunchSpec:
    """Without what belongs to the first machine, or to the kernel that had the study."""
    own: Record = {
        "payload": os.urandom(6).hex(),
        "gpu_ids": None,
        "card_slots": {},
        "cluster": False,
    }
    own |= {"study": False, "record": None, "metric": "", "direction": ""} if stored.study else {}
    if changes.get("trials") and not stored.search:
        raise UsageValueError(f"{flag('trials')} is for a search, and this sweep is none.")
    return dataclasses.replace(stored, **own | changes)


def _shipment(stored: SweepView, payload: PayloadPaths, new_payload: str) -> packing.Shipment:
    state, paths = stored.state, stored.reader.paths
    return packing.Shipment(
        files={path.name: [_contents(path)] for path in payload.shipped()},
        jobs=[(job.key, _renamed(job.stored_config(), new_payload)) for job in state.jobs],
        fingerprint={k: v for k, v in state.fingerprint.items() if k != "base_seed"},
        source={"": paths.source(state.spec.payload).read_text("utf-8")},
        values=provenance.Facts.read(paths, state.spec.payload).values,
    )


def _contents(path: Path) -> bytes | memoryview:
    """Mapped, since the data may not fit in memory."""
    with open(path, "rb") as file:
        is_empty = not path.stat().st_size
        return b"" if is_empty else memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _renamed(config: Record, payload: str) -> Record:
    """A value that shares objects with the function names the payload that has them."""
    shared = (k for k, entry in config.items() if isinstance(entry, dict) and "payload" in entry)
    return config | {key: config[key] | {"payload": payload} for key in shared}


def _search(
    payload: PayloadPaths, spec: LaunchSpec, shipment: packing.Shipment
) -> searching.Search:
    space = json.loads(payload.space.read_bytes())
    configs = [("", _renamed(each, spec.payload)) for each in space["configs"]]
    search = searching.Search(configs, space["ranges"], spec.seed_keys)
    shipment.files[payload.space.name] = [search.file]
    return search
