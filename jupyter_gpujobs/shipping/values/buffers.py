"""Large arrays: written once into a data file, and mapped copy-on-write by every job."""

import array
import contextlib
import hashlib
import io
import itertools
import mmap
import pickle
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

LARGE = 1 << 20  # bytes; a smaller array is cheaper to copy than to share
SMALL = 1 << 9  # but many add up, so those of this size are shared too,
_MOST_COPIED = 8 << 20  # once a pickle has this many bytes of them
# A buffer of this size gets a file of its own, which sweeps that capture other data too can share.
_APART, _MOST_APART = 8 << 20, 32
_NAME = 32  # characters of a digest
# Offset and size in a data file. A negative size is of a table of more extents. A negative offset is
# the complement of where that file has the name of the buffer's own.
Extent = tuple[int, int]
_MOST_LISTED = 32


class Digests:
    """Hashes each buffer once a launch, for both the data file's name and the fingerprint."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, str]] = {}

    def of(self, view: memoryview) -> str:
        # PyTorch's storages reach us in a new wrapper each time.
        owner = getattr(view.obj, "owner", view.obj)
        if id(owner) not in self._known:
            digest = hashlib.sha256(view).hexdigest()[:_NAME]
            if view.nbytes < SMALL:
                return digest
            self._known[id(owner)] = owner, digest
        return self._known[id(owner)][1]


host_copies: ContextVar[dict[object, Any] | None] = ContextVar("host_copies", default=None)


@contextlib.contextmanager
def copying_once() -> Iterator[None]:
    """Keep what is copied from a GPU meanwhile, since a launch both pickles and fingerprints it."""
    token = host_copies.set({})
    try:
        yield
    finally:
        host_copies.reset(token)


class LimitedBuffer(io.BytesIO):
    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._room:
            raise OverflowError
        return super().write(data)


class DataFile:
    """Gathers most buffers into one file, since each mapping costs a job an open file."""

    def __init__(self, digests: Digests) -> None:
        self.chunks: list[bytes | memoryview] = []
        self.contents: dict[str, Extent] = {}  # the large ones, by digest
        self.apart: dict[str, memoryview] = {}  # by digest
        self._digests = digests
        self._extents: dict[int, Extent] = {}
        self._size = self._count_apart = 0
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:_NAME]

    def add(self, view: memoryview) -> Extent:
        """Add a buffer, unless the very same memory is already there, and return where it lies."""
        owner = id(getattr(view.obj, "owner", view.obj))
        if owner not in self._extents:
            padding, digest = -self._size % 64, self._digests.of(view)
            start, written = self._size + padding, view
            if view.nbytes >= _APART and self._count_apart < _MOST_APART:
                self._count_apart += 1
                self.apart[digest], start, written = view, ~start, memoryview(digest.encode())
                self._hash.update(b"apart")
            self._extents[owner] = (start, view.nbytes)
            if view.nbytes >= LARGE:
                self.contents[digest] = self._extents[owner]
            self.chunks += [bytes(padding), written]
            self._size += padding + written.nbytes
            self._hash.update(digest.encode())
        return self._extents[owner]

    def collector(self, extents: list[Extent]) -> Callable[[pickle.PickleBuffer], bool]:
        """A pickler's `buffer_callback`, which leaves small buffers in the pickle."""
        room = _MOST_COPIED

        def collect(buffer: pickle.PickleBuffer) -> bool:
            nonlocal room
            size = (view := buffer.raw()).nbytes
            room -= size * (size < LARGE)
            if is_shared := size >= LARGE or (size >= SMALL and room < 0):
                extents.append(self.add(view))
            return not is_shared

        return collect

    def shortened(self, extents: list[Extent]) -> list[Extent]:
        """The same for `views`, but fit for a manifest or a journal's line, however many they are."""
        if len(extents) <= _MOST_LISTED:
            return extents
        offset, size = self.add(memoryview(array.array("q", itertools.chain(*extents)).tobytes()))
        return [(offset, -size)]


_mapped: dict[tuple[Path, object], memoryview] = {}


def forget_mappings() -> None:
    """Have `views` map the files afresh, without what this process has written to them."""
    _mapped.clear()


def views(path: Path, extents: list[Extent]) -> list[memoryview]:
    """Map those parts of a data file. What this process writes to them stays its own."""
    found = []
    for offset, size in extents:
        if offset < 0:  # mapped for each extent, since two arrays may only happen to be equal
            name = bytes(_map(path, 0)[~offset : ~offset + _NAME]).decode()
            found.append(_map(path.with_stem(name), (path, offset)))
            continue
        view = _map(path, 0)[offset : offset + abs(size)]
        table = view.cast("q") if size < 0 else None
        found += views(path, list(zip(table[::2], table[1::2], strict=True))) if table else [view]
    return found


def _map(path: Path, user: object) -> memoryview:
    if (path, user) not in _mapped:
        with open(path, "rb") as file:
            _mapped[path, user] = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return _mapped[path, user]
