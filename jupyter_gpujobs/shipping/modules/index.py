"""Which module an object belongs to."""

import functools
import itertools
import sys
from collections.abc import Container
from types import ModuleType
from typing import Any

from ...analysis.modules.contents import Holder, ModuleContents
from ...analysis.modules.origins import is_kernel_machinery, source_file
from ...analysis.modules.places import VARIABLE, Place
from ...analysis.snapshots import ATOMS, variables


class ModuleIndex:
    """Knows the modules' top-level objects and, in the kernel, what the watch has found inside."""

    def __init__(
        self, contents: ModuleContents | None = None, changed: Container[str] = ()
    ) -> None:
        """`changed` are the places where a job's own import puts something else."""
        self._contents, self._changed = contents, changed

    @functools.cached_property
    def _holders(self) -> dict[int, str]:
        found: dict[int, str] = {}
        for name, module in reversed(list(sys.modules.items())):  # the first to hold it made it
            is_module = issubclass(type(module), ModuleType) and not is_kernel_machinery(name)
            if is_module and name != "builtins" and variables(module).get("__name__") == name:
                held = map(id, list(variables(module).values()))
                found.update(zip(held, itertools.repeat(name)))
        return found

    def is_local(self, place: Place) -> bool:
        return bool(source_file(sys.modules.get(place.module)))

    def is_open(self, obj: object) -> bool:
        """Whether the watch knows what is inside it."""
        found = self._watched(obj)
        return bool(found and found.group)

    def parts(self, obj: object) -> list[object]:
        found = self._contents.holders[id(obj)] if self._contents else []
        return [value for holder in found for value in holder.seen.values()]

    def long_tables(self, modules: Container[str]) -> list[Any]:
        """The lists and dicts of those local modules whose items are too many to have homes."""
        packages = self._contents.packages.values() if self._contents else ()
        opaque = (h for each in packages if each.is_local for h in each.opaque.values())
        return [h.obj for h in opaque if h.module in modules and type(h.obj) in (list, dict)]

    def home(self, obj: Any) -> Place | None:
        if type(obj) in ATOMS:
            return None
        if found := self._watched(obj):
            place = found.place()
            if found.origin or place.is_within(self._changed):
                return None
            # A library may fill its lists in another order in a job.
            if self.is_local(place) or all(isinstance(key, str | type) for _, key in place.path):
                return place
        return next(iter(self._places_in(self._holders.get(id(obj)), obj)), None)

    def homes(self, obj: Any, home: Place) -> list[Place]:
        if self._contents and self._watched(obj):
            keys = self._contents.keys_of(obj, home.package)
            return [holder.place_of(key) for holder, key in keys if not holder.origin]
        return [place for name in list(sys.modules) for place in self._places_in(name, obj)]

    def _watched(self, obj: object) -> Holder | None:
        return next(iter(self._contents.holders.get(id(obj), ())), None) if self._contents else None

    def _places_in(self, module: str | None, obj: Any) -> list[Place]:
        if not module or is_kernel_machinery(module):
            return []
        return [
            Place(module, ((VARIABLE, name),))
            for name, value in list(variables(sys.modules.get(module)).items())
            if value is obj
            and not (module == "sys" and name.startswith("last_"))
            and f"{module}.{name}" not in self._changed
        ]
