"""A job's own copies of the files that the notebook has mapped for writing.

Each begins as the file was at launch, so no job sees another's changes. When the job ends, the items
that it has changed are written to the file, which is how jobs fill their rows of one array.
Rejected: a copy-on-write map, which would lose what the job's child processes write.
"""

import os
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from ...shipping import job_notices
from ...shipping.manifest import Manifest
from ...shipping.values import buffers
from ...shipping.values.maps import BLOCK, MapContents, block_starts, read_block
from ...store.copies import discard
from ...store.layout import PayloadPaths, explained_writes
from .routing import job
from .usage import unwatched

Blocks = dict[int, memoryview]  # by where each begins


def lay_out(manifest: Manifest, payload: PayloadPaths) -> None:
    """Make the copies, before any map is loaded."""
    for path, copy, contents, blocks in _each(manifest, payload):
        assert job.files and job.usage
        with unwatched, explained_writes(copy.parent):
            job.usage.may_change(path)
            discard(job.files.copies.of_job(job.files.number, path))  # an earlier attempt's
            _write(copy, contents.size, blocks.items())


def write_back(manifest: Manifest, payload: PayloadPaths, has_failed: bool) -> None:
    """Give each file the job's changes, or keep them under `job.path` if they cannot go there."""
    for path, copy, contents, blocks in _each(manifest, payload):
        assert job.files
        copies = job.files.copies
        with unwatched:
            if not (copy.exists() and _is_changed(copy, contents, blocks)):
                continue
            with copies.locked():
                if not has_failed and _merge(path, copy, contents, blocks):
                    continue
            with explained_writes(copy.parent), open(copy, "rb", buffering=0) as file:
                own = ((start, read_block(file, start)) for start in block_starts(file))
                _write(Path(copies.of_job(job.files.number, path)), copy.stat().st_size, own)
        if not has_failed:
            job_notices.found[
                f"Jobs write different values to the same items of {copies.rules.name_of(path)}. It "
                "keeps the first that came, and each other job has its own under its job.path."
            ] = None


def _each(
    manifest: Manifest, payload: PayloadPaths
) -> Iterator[tuple[str, Path, MapContents, Blocks]]:
    for path, copy in job.maps.items():
        contents = MapContents(**manifest.maps[path])
        views = buffers.views(payload.data(manifest.data), contents.extents)
        yield path, Path(copy), contents, dict(zip(contents.starts, views, strict=True))


def _write(path: Path, size: int, blocks: Iterable[tuple[int, bytes | memoryview]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.truncate(size)
        for start, block in blocks:
            file.seek(start)
            file.write(block)


def _changes(copy: Path, item: int, blocks: Blocks) -> Iterator[tuple[slice, Any, Any]]:
    """For each block that the job has changed: which items it has, as they were and as they are."""
    numpy = import_module("numpy")
    with open(copy, "r+b", buffering=0) as file:
        if len(blocks) * BLOCK < copy.stat().st_size:
            os.fsync(file.fileno())  # until then, what a map has written may pass for a hole
        for start in sorted({*block_starts(file), *blocks}):
            new = numpy.frombuffer(read_block(file, start), f"u{item}")
            old = numpy.frombuffer(blocks.get(start) or bytes(new.nbytes), new.dtype)
            if (old != new).any():
                yield slice(start // item, start // item + len(new)), old, new


def _is_changed(copy: Path, contents: MapContents, blocks: Blocks) -> bool:
    is_resized = copy.stat().st_size != contents.size
    return is_resized or any(True for _ in _changes(copy, contents.item, blocks))


def _merge(path: str, copy: Path, contents: MapContents, blocks: Blocks) -> bool:
    """Write the changed items to the file, unless that would undo another's change to one."""
    if {copy.stat().st_size, os.path.getsize(path)} != {contents.size}:
        raise RuntimeError(
            f"{path} has changed its size since the launch, so this job's changes do not fit it. "
            "Give the numpy.memmap its full shape before the sweep."
        )
    shared = import_module("numpy").memmap(path, f"u{contents.item}")
    for at, old, new in _changes(copy, contents.item, blocks):
        if ((new != old) & (shared[at] != old) & (shared[at] != new)).any():
            return False
    for at, old, new in _changes(copy, contents.item, blocks):
        shared[at][new != old] = new[new != old]
    shared.flush()
    assert job.usage
    at, old, new = next(_changes(copy, contents.item, blocks))
    first = int((new != old).argmax())
    job.usage.filled(path, (at.start + first) * contents.item, old[first].tobytes())
    return True
