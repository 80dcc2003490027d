"""Telling whether objects are as they were, and putting back what was only assigned to in them."""

import itertools
import sys
from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType
from typing import Any

from ...analysis.observing.passes import Known
from ...analysis.observing.walking import Walk
from ...analysis.snapshots import Has, Span, variables
from ...shipping.definitions.loading import known_classes, main_namespace
from ...shipping.modules.owners import is_mutable
from ...shipping.modules.updates import items_of

_ROW = 8 * 127  # bytes; a prime count of words, so that moving a tensor's rows shows
Contents = list[tuple[Any, list[Any]]]  # containers, each with its items


class Look(Walk):
    """All that these values hold. `digest` changes with any of their objects, or its contents."""

    def __init__(
        self, values: Iterable[object], local: Collection[str] = (), is_kept: bool = False
    ) -> None:
        super().__init__(Known(main_namespace(), local.__contains__))
        self.spans: list[Span] = []
        if is_kept:  # the notebook's classes are filled afresh for each job
            self._seen |= {id(each): each for each in known_classes.values()}
        self._is_copy, self.is_whole = True, True  # the latter, unless a part cannot be seen
        try:
            self.digest: object = self.run(tuple(values)).digest, self._on_devices()
        except Exception:
            self.digest, self.is_whole = object(), False
        self.is_whole &= not self.found.has & Has.HIDDEN

    def _meets_bulk(self, obj: object, size: int) -> bool:
        return False

    def _buffer(self, span: Span, is_borrowed: bool) -> None:
        self.spans += [span] * (span[0] < span[1])
        super()._buffer(span, is_borrowed)

    def _on_devices(self) -> list[object]:
        """A checksum of each tensor that is not on the CPU: its version misses writes to `.data`."""
        tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        found = [
            e for e in self._seen.values() if isinstance(e, tensor) and not (e.is_cpu or e.is_meta)
        ]
        if self.found.has & Has.UNCOUNTED or (self.found.has & Has.DEVICE and not found):
            self.is_whole = False
        return list(map(_checksum, found))

    def mutable(self) -> set[int]:
        code = (type, FunctionType, ModuleType)
        return {k for k, v in self._seen.items() if is_mutable(type(v)) and not isinstance(v, code)}

    def shares_with(self, other: "Look", apart_from: "Look") -> bool:
        spans = itertools.product(set(self.spans) - set(apart_from.spans), set(other.spans))
        common = self.mutable() & other.mutable() - apart_from.mutable()
        return bool(common) or any(a[0] < b[1] and b[0] < a[1] for a, b in spans)

    def shallow_copy(self) -> Contents:
        objects = [self._seen[key] for key in self.mutable()]
        objects += [variables(each) for each in objects]
        return [(obj, items) for obj in objects if (items := items_of(obj)) is not None]


def _checksum(tensor: Any) -> tuple[list[int], list[int]]:
    """Add up its memory as integers, in a few parts. A sum of floats would round small changes away."""
    torch = sys.modules["torch"]
    memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    whole = len(memory) // _ROW * _ROW
    rows = memory[:whole].view(torch.int64).view(-1, _ROW // 8)
    return rows.sum(0).tolist(), memory[whole:].tolist()
