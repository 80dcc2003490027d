"""Acting on modules as they are imported, without importing any."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[Any], object]
Around = Callable[[ModuleType], contextlib.AbstractContextManager[object]]


class ImportHook:
    """An entry of `sys.meta_path` that has the others find each module, and watches it run."""

    def __init__(self, wants: Callable[[str], bool], around: Callable[[ModuleSpec], Around | None]):
        self._wants, self._around = wants, around

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._wants(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if around := self._around(spec):
                    _wrap(spec.loader, name, around)
                return spec
        return None


def _wrap(loader: Any, name: str, around: Around) -> None:
    def exec_module(module: ModuleType) -> None:
        __tracebackhide__ = True  # IPython then leaves this frame out
        if module.__name__ != name:  # one loader may serve several modules
            return execute(module)  # type: ignore[no-any-return]
        if loader.exec_module is exec_module:
            loader.exec_module = execute
        with around(module):
            execute(module)

    with contextlib.suppress(AttributeError):
        execute, loader.exec_module = loader.exec_module, exec_module


_hooks: dict[str, list[Hook]] = {}


def when_imported(name: str, hook: Hook) -> None:
    """Call the hook once that module is imported, or at once if it already is."""
    if module := sys.modules.get(name):
        hook(module)
    else:
        _hooks.setdefault(name, []).append(hook)
        _finder.install()


@contextlib.contextmanager
def temporary_hooks() -> Iterator[None]:
    """Afterwards, drop the hooks that were added meanwhile and are still waiting."""
    before = {name: len(hooks) for name, hooks in _hooks.items()}
    try:
        yield
    finally:
        for name in list(_hooks):
            del _hooks[name][before.get(name, 0) :]
            if not _hooks[name]:
                del _hooks[name]


@contextlib.contextmanager
def _then_hooks(module: ModuleType) -> Iterator[None]:
    name = module.__name__
    yield
    for hook in _hooks.pop(name, []):
        hook(sys.modules[name])


_finder = ImportHook(_hooks.__contains__, lambda spec: _then_hooks)
