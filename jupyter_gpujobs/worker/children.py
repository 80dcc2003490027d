"""Giving a job's spawned children its `__main__`, which has no file for them to import."""

import io
import pickle
import sys
from types import FunctionType
from typing import Any

from ..shipping import buffers, definitions, frozen, settings
from ..shipping.manifest import Manifest
from ..shipping.pickler import CodePickler
from ..shipping.reducers import LARGE
from ..store.layout import PayloadPaths
from . import reporting
from .imports import ImportWatcher


def prepare_process(manifest: Manifest, payload: PayloadPaths) -> ImportWatcher:
    """What a job and each of its spawned children need before anything is unpickled."""
    watcher = ImportWatcher()
    for library, values in manifest.settings.items():
        watcher.when_imported(library, lambda m, n=library, v=values: settings.apply(n, v, m))  # type: ignore[misc]
    watcher.when_imported("multiprocessing.spawn", lambda m: _extend_spawn(m, manifest, payload))
    watcher.when_imported("multiprocessing.reduction", _send_lambdas_by_value)
    return watcher


def _extend_spawn(spawn: Any, manifest: Manifest, payload: PayloadPaths) -> None:
    prepare = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        # Without these two, the child would run the user's script, and so the sweep, again.
        data = {k: v for k, v in prepare(name).items() if not k.startswith("init_main_from")}
        return data | {"gpujobs_main": _Main(manifest, payload)}

    spawn.get_preparation_data = get_preparation_data


def _send_lambdas_by_value(reduction: Any) -> None:
    """Only what has no name in `__main__`. The rest goes by name, which costs nothing."""

    def reducer_override(self: object, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType) and obj.__module__ == "__main__":
            if "<" in obj.__qualname__:
                stream = io.BytesIO()
                CodePickler(stream).dump(obj)
                return pickle.loads, (stream.getvalue(),)
        return NotImplemented

    reduction.ForkingPickler.reducer_override = reducer_override


class _Main:
    """Unpickling this, the first thing that a child does, fills its `__main__` as it is now."""

    def __init__(self, manifest: Manifest, payload: PayloadPaths) -> None:
        self._manifest, self._payload = manifest, payload

    def __reduce__(self) -> tuple[Any, ...]:
        main = definitions.main_namespace()
        roots = {k: v for k, v in main.items() if getattr(v, "__module__", None) == "__main__"}
        roots = {k: v for k, v in roots.items() if hasattr(v, "__qualname__")}
        try:
            dumped = self._dump(roots, set())
        except Exception:  # an open file, say, which a script's child would not get either
            stay = {k for k, v in main.items() if not self._pickles(v, main)}
            dumped = self._dump({k: v for k, v in roots.items() if k not in stay}, stay)
        return _restore, (self._payload, sys.path, *dumped)

    def _pickles(self, value: object, others: dict[str, Any]) -> bool:
        try:
            CodePickler(io.BytesIO(), None, others.__contains__, lambda _: False).dump(value)
        except Exception:
            return False
        return True

    def _dump(self, roots: dict[str, Any], stay: set[str]) -> tuple[bytes, list[buffers.Extent]]:
        stream, extents, digests = io.BytesIO(), list[buffers.Extent](), buffers.Digests()
        unused = dict(self._manifest.contents)

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            """An array that the job has not changed is still in the payload, to be shared."""
            view = buffer.raw()
            extent = view.nbytes >= LARGE and unused and unused.pop(digests.of(view), None)
            if extent:
                extents.append(extent)
            return not extent

        CodePickler(stream, None, stay.__contains__, in_band).dump((roots, reporting.channel))
        return stream.getvalue(), extents


def _restore(
    payload: PayloadPaths, path: list[str], stream: bytes, extents: list[buffers.Extent]
) -> None:
    manifest = Manifest.read(payload)
    sys.path[:] = path
    frozen.install(manifest, payload)
    prepare_process(manifest, payload)
    views = buffers.views(payload.data(manifest.data), extents)
    with definitions.loading(in_job=True):
        roots, reporting.channel = pickle.loads(stream, buffers=views)
    definitions.main_namespace().update(roots)
