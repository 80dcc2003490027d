"""Which of the notebook's values share objects."""

from collections.abc import Iterable


class Ties:
    """For each name, the names whose values may change when its value does."""

    def __init__(self) -> None:
        self._to: dict[str, set[str]] = {}
        self._from: dict[str, set[str]] = {}

    def __getitem__(self, name: str) -> set[str]:
        return self._to.get(name) or set()

    def around(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        return found.union(*filter(None, map(self._to.get, found)))

    def link(self, pairs: Iterable[tuple[str, str]]) -> None:
        for name, other in pairs:
            self._to.setdefault(name, set()).add(other)
            self._from.setdefault(other, set()).add(name)

    def cut(self, name: str) -> None:
        for other in self._to.pop(name, ()):
            self._from[other].discard(name)
        for other in self._from.pop(name, ()):
            self._to[other].discard(name)
