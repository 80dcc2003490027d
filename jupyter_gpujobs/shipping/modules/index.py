"""Which module an object belongs to."""

import functools
import itertools
import sys
from types import ModuleType
from typing import Any

from ..state import shapes
from . import places
from .freezing import is_installed_path
from .places import ATOMS, VARIABLE, Place

# These hold the kernel's own workings, and the outputs and variables of its cells.
_MACHINERY = {
    *(
        "IPython",
        "ipykernel",
        "ipywidgets",
        "jupyter_client",
        "jupyter_gpujobs",
        "traitlets",
        "comm",
    ),
    *("debugpy", "zmq", "tornado", "jedi", "cloudpickle", "linecache", "_pytest", "__mp_main__"),
}


def is_kernel_machinery(module: str) -> bool:
    return module.partition(".")[0] in _MACHINERY


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


_is_installed_path = functools.cache(is_installed_path)


def source_file(module: ModuleType) -> str | None:
    """The file of a local module, or None for an installed one."""
    origin = getattr(places.variables(module).get("__spec__"), "origin", None)
    is_source = isinstance(origin, str) and origin.endswith(".py")
    return origin if is_source and not _is_installed_path(origin) else None


class ModuleIndex:
    """The top-level objects of installed modules, and what `local` adds of the local ones."""

    def __init__(self, with_local: bool = False) -> None:
        self.managed = shapes.managed()
        self.local: dict[int, tuple[Any, list[Place]]] = {}
        self.modules = {
            name: module
            for name, module in places.loaded_modules().items()
            if not is_kernel_machinery(name) and (with_local or not source_file(module))
        }
        self.changed: set[str] = set()  # places where a job's own import puts something else
        self._nested: dict[int, Place] = {}
        self._holders: dict[int, str] = {}
        for name, module in reversed(self.modules.items()):  # the first to hold it made it
            if name != "builtins":  # where a shell keeps its last output
                held = map(id, list(places.variables(module).values()))
                self._holders.update(zip(held, itertools.repeat(name)))

    def home(self, obj: Any) -> Place | None:
        key = id(obj)
        if key in self.local:
            return self.local[key][1][0]
        if type(obj) in ATOMS:
            return None
        if key in self._holders:
            return next(iter(self._places_in(self._holders[key], obj) or self.homes(obj)), None)
        place = self._nested.get(key)
        return None if place is None or place.is_within(self.changed) else place

    def add_nested(self, obj: Any, place: Place, depth: int = 4) -> None:
        """Index what lies inside an installed module's object, which the notebook may name too."""
        is_known = id(obj) in self.managed or id(obj) in self.local or id(obj) in self._nested
        if not (is_known or shapes.is_definition(obj)) and shapes.is_open(obj):
            self._nested[id(obj)] = place
            for step, part in (shapes.parts_of(obj) or {}).items() if depth else ():
                self.add_nested(part, place.then(step), depth - 1)

    def homes(self, obj: Any) -> list[Place]:
        if id(obj) in self.local:
            return self.local[id(obj)][1]
        return [place for name in self.modules for place in self._places_in(name, obj)]

    def _places_in(self, module: str, obj: Any) -> list[Place]:
        named = list(places.variables(self.modules[module]).items())
        return [
            Place(module, ((VARIABLE, name),))
            for name, value in named
            if value is obj
            and not (module == "sys" and name.startswith("last_"))
            and f"{module}.{name}" not in self.changed
        ]
