"""Going through the objects in a value, and hashing the large ones only when they are new."""

import abc
import gc
import itertools
import marshal
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_intdigest

from ..snapshots import ATOMS, Bulk, Has, Snapshot, Span
from . import memory, serials

MOST_WORK = 400  # objects, or their worth in memory, in a value that is hashed at every look
WORTH = 1 << 14  # bytes that take as long as one object
LARGE = 1 << 18  # bytes of a buffer that is a bulk
_CHUNK = 2000  # items of a long container that are hashed at once
_NUMBERS = frozenset({type(None), bool, int, float, complex})


@dataclass
class Known:
    """What passes know of a notebook, and the bulks that they have met there."""

    namespace: dict[str, Any]
    is_local: Callable[[str], bool]  # whether a package is the user's own, and not installed
    hashes_bulks: bool = True
    objects: dict[int, Bulk] = field(default_factory=dict)  # by id
    buffers: list[Bulk] = field(default_factory=list)

    def forget(self, gone: set[Bulk]) -> None:
        """Drop bulks that no name holds, since new objects may get their addresses."""
        for bulk in gone:
            bulk.has_changed = True  # there is no telling any more
        self.objects = {key: bulk for key, bulk in self.objects.items() if bulk not in gone}
        self.buffers = [bulk for bulk in self.buffers if bulk not in gone]


class Pass(abc.ABC):
    """One pass over a value. With `checked`, it hashes the other bulks again, and adds them to that."""

    def __init__(
        self, known: Known, checked: set[Bulk] | None = None, within: Bulk | None = None
    ) -> None:
        self._known, self._checked, self._within = known, checked, within
        self.found, self.generators = Snapshot(), list[Any]()
        self._marks: list[Any] = []
        self._seen: dict[int, Any] = {}  # which also keeps the temporary ones alive
        self._pending: list[Any] = []
        self._is_users = {"__main__": True}  # by package
        self._opened = 0  # the id of the bulk that is being hashed
        self._is_temporary = self._is_copy = False

    def run(self, value: object, opens: bool = False) -> Snapshot:
        self._opened = id(value) * opens
        self._follow([value])
        found = self.found
        found.digest = xxh3_64_intdigest(marshal.dumps(self._marks, 2))
        found.identity = id(value) if found.parts or issubclass(type(value), type) else 0
        return found

    def contents(self, value: object) -> int:
        """Hash it whole, with no regard to which objects its parts are."""
        self._is_temporary = self._is_copy = True
        return self.run(value).digest

    def add(self, value: object) -> None:
        """Walk over one more value, for what it holds."""
        self._follow([value])

    @abc.abstractmethod
    def _readers(self) -> Callable[[Any], Callable[[Any, Any], None]]:
        """What gives the method that reads what the objects of a class hold."""

    def _follow(self, pending: list[Any]) -> None:
        outer, self._pending = self._pending, pending
        marks, seen, bulks, reader = self._marks, self._seen, self._known.objects, self._readers()
        for obj in pending:
            cls: Any = type(obj)
            if cls in _NUMBERS:
                marks.append(obj)
            elif cls in ATOMS:
                marks.append(hash(obj))
                if self._is_copy and cls is bytes:
                    self.found.work += len(obj) // WORTH
            elif (key := id(obj)) in seen:
                marks.append(0 if self._is_temporary else key)
            else:
                seen[key] = obj
                marks.append(id(cls))
                if not (key in bulks and self._meets_bulk(obj, 0)):
                    reader(cls)(self, obj)
        self.found.work += len(pending) // 4
        self._pending = outer

    def _temporarily(self, values: list[Any]) -> None:
        """Follow objects that may have been made for this look, and so have new ids each time."""
        was, self._is_temporary = self._is_temporary, True
        self._follow(values)
        self._is_temporary = was

    def _part(self, obj: object) -> None:
        self.found.work += 1
        if not self._is_temporary:
            self.found.parts.add(id(obj))
            self._marks.append(id(obj))

    def _unread(self, obj: object) -> None:
        """Mark an object whose contents are not looked at."""
        if not self._is_temporary:
            self._marks += [id(obj), serials.of(obj)]

    def _meets_bulk(self, obj: object, size: int) -> bool:
        """Stop at an object that is a bulk, or is a container long enough to become one."""
        known, found = self._known, self.found
        if id(obj) == self._opened or self._is_temporary:
            return False
        bulk = known.objects.get(id(obj))
        if bulk and self._within and bulk not in self._within.inner:
            bulk = None  # it was not one when the outer bulk was first hashed
        if not bulk and size <= MOST_WORK:
            return False
        if not bulk:
            inside = type(self)(known).run(obj, opens=True) if known.hashes_bulks else Snapshot()
            bulk = known.objects[id(obj)] = Bulk.of(inside)
        elif self._checked is not None and bulk not in self._checked:
            self._checked.add(bulk)
            now = type(self)(known, self._checked, bulk).run(obj, opens=True)
            bulk.has_changed |= now.digest != bulk.digest
            bulk.code |= now.code
        self._part(obj)
        found.bulks |= bulk.inner | {bulk}
        found.code |= bulk.code
        found.packages |= bulk.packages
        found.definitions |= bulk.definitions
        found.has |= bulk.has
        return True

    def _items(self, size: int, items: Iterable[Any]) -> None:
        self._marks.append(size)
        if size <= MOST_WORK:
            self._pending += items
            return
        self.found.work += size
        rest = iter(items)
        while self._known.hashes_bulks and (chunk := list(itertools.islice(rest, _CHUNK))):
            self._chunk(chunk)

    def _chunk(self, chunk: list[Any]) -> None:
        """Hash plain data at C's speed, and leave anything else to be looked at one by one."""
        layer, is_nested = chunk, False
        for _ in range(6):
            kinds = set(map(type, layer)) - ATOMS
            if not kinds:
                try:  # the last version that does not record which objects are the same
                    self._marks.append(xxh3_64_intdigest(marshal.dumps(chunk, 2)))
                except ValueError:
                    break
                self.found.has |= Has.UNLISTED * is_nested
                return
            if not kinds <= {list, tuple, dict} or len(layer) > 1000 * _CHUNK:
                break
            layer, is_nested = gc.get_referents(*layer), is_nested or kinds != {tuple}
        self._pending += chunk

    def _buffer(self, span: Span, is_borrowed: bool) -> None:
        found, known, size = self.found, self._known, span[1] - span[0]
        if is_borrowed and not memory.is_readable(span):
            return None
        if size and not self._is_copy:
            found.parts.add(span[0])
            found.spans.append(span)
            found.borrowed += [span] * is_borrowed
        if size >= LARGE and not known.hashes_bulks:
            return found.bulks.add(Bulk(0))
        if size < LARGE or self._is_copy:
            found.work += size // WORTH
            return self._marks.append(memory.digest(span))
        holding = (b for b in known.buffers if b.span[0] <= span[0] and span[1] <= b.span[1])
        if not (bulk := next((b for b in holding if is_borrowed or b.span == span), None)):
            known.buffers.append(bulk := Bulk(memory.digest(span), span=span))
        elif self._checked is not None and bulk not in self._checked:
            self._checked.add(bulk)
            is_there = not bulk.has_changed and memory.is_readable(bulk.span)
            bulk.has_changed = not is_there or memory.digest(bulk.span) != bulk.digest
        found.bulks.add(bulk)
        self._marks.append(id(bulk))
