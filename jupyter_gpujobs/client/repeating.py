"""Launching a stored sweep afresh from its payload, with no notebook."""

import contextlib
import dataclasses
import json
import mmap
import os
from pathlib import Path
from typing import Any

from .. import secrets
from ..analysis.modules.origins import is_installed_path
from ..errors import UsageValueError
from ..model import provenance
from ..model.view import SweepView
from ..shipping import captured, packing
from ..shipping.manifest import PYTHON, Manifest
from ..store import options as options_
from ..store.layout import PayloadPaths, StoreError, SweepPaths
from ..store.options import LaunchSpec, flag
from ..store.patterns import is_inside
from ..store.records import AnyDict
from . import notices, searching
from .starting import SweepStart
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
        start = SweepStart(state.title, spec, checked)
        shipment = _shipment(stored, payload, spec.payload)
        moved = _moved_here(manifest, payload)
        now = {k: v for k, v in os.environ.items() if k in manifest.notebook_env}
        with secrets.hiding({}):
            new = {f"os.environ[{k!r}]": v for k, v in now.items() if k not in _variables(payload)}
            shipment.values |= captured.described(new)
        shipment.files[payload.manifest.name] = [moved.encode(secrets.Secrets())]
        search = _search(payload, spec, shipment) if spec.search else None
        return Sweep(start.submit(shipment, search, 0, told))


def _spec(stored: LaunchSpec, changes: AnyDict) -> LaunchSpec:
    """Without what belongs to the first machine, or to the kernel that had the study."""
    own: AnyDict = {
        "payload": os.urandom(6).hex(),
        "gpu_ids": None,
        "card_slots": {},
        "cluster": False,
    }
    own |= {"study": False, "record": None, "metric": "", "direction": ""} if stored.study else {}
    if changes.get("trials") and not stored.search:
        raise UsageValueError(f"{flag('trials')} is for a search, and this sweep is none.")
    return dataclasses.replace(stored, **own | changes)


def _variables(payload: PayloadPaths) -> dict[str, str]:
    """The kernel's, as they are stored: with names in place of their secrets."""
    return dict(json.loads(payload.manifest.read_bytes())["inherited_env"] or {})


def _moved_here(manifest: Manifest, payload: PayloadPaths) -> Manifest:
    """For a run in this working directory and environment, with this Python's packages."""
    here, stored = os.getcwd(), _variables(payload)
    was = manifest.directory or here

    def moved(name: str) -> str:
        """A place outside the working directory, such as ../src, moves only if there is one here."""
        with contextlib.suppress(ValueError):  # it is on another drive
            new = os.path.normpath(os.path.join(here, os.path.relpath(name, was)))
            is_there = os.path.exists(new if os.path.isdir(name) else os.path.dirname(new))
            return new if os.path.isabs(name) and (is_inside(name, was) or is_there) else name
        return name

    own = {k: v for k, v in stored.items() if k in manifest.notebook_env and "\0" not in v}
    for name in (name for name, text in stored.items() if "\0" in text and name in os.environ):
        # Code that holds a URL must not send this user's password to another's host.
        is_held = f"\0secret {name}\0".encode() in payload.function.read_bytes()
        if is_held and secrets.revealed(stored[name]) != os.environ[name]:
            raise UsageValueError(
                f"The sweep captured {name}, of which more than the password differs here. Read that "
                "variable inside the job, and launch it again."
            )
    folders = {os.path.dirname(file) for file, _, _ in manifest.modules.values()}
    local = (p for p in manifest.path if p == was or any(is_inside(each, p) for each in folders))
    return dataclasses.replace(
        manifest,
        directory=here,
        left_directory=was * (was != here),
        path=[
            *(moved(p) for p in local if not is_installed_path(p + os.sep)),
            *packing.import_path(),
        ],
        main_file=manifest.main_file and moved(manifest.main_file),
        inherited_env={**os.environ, **own},
        modules={k: (moved(file), at, size) for k, (file, at, size) in manifest.modules.items()},
        scripts=manifest.scripts | {moved(k): extent for k, extent in manifest.scripts.items()},
        ordered_imports=[
            (n, how | {"folder": moved(how["folder"])}) for n, how in manifest.ordered_imports
        ],
    )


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


def _renamed(config: AnyDict, payload: str) -> AnyDict:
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
