"""Watching a job's imports: to set a library up as it arrives, and to learn what to preload."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from ..shipping.modules import is_installed_path

Hook = Callable[[Any], object]


class ImportWatcher:
    def __init__(self) -> None:
        self._hooks: dict[str, list[Hook]] = {}
        self._attempted: list[str] = []
        self._packages: set[str] = set()
        self._learning = True
        sys.meta_path.insert(0, self)
        os.putenv, os.unsetenv = self._watched(os.putenv), self._watched(os.unsetenv)

    def when_imported(self, name: str, hook: Hook) -> None:
        """Call the hook once that module is imported, or at once if it already is."""
        if module := sys.modules.get(name):
            hook(module)
        else:
            self._hooks.setdefault(name, []).append(hook)

    def function_is_loaded(self) -> None:
        """Note the packages that every job imports, the only ones whose imports are learned."""
        self._packages = {name.partition(".")[0] for name in sys.modules}

    def learned(self) -> list[str]:
        specs = {
            name: getattr(sys.modules.get(name), "__spec__", None)
            for name in self._attempted
            if name.partition(".")[0] in self._packages
        }
        return [
            name
            for name, spec in specs.items()
            if spec and spec.name == name and is_installed_path(spec.origin or "")
        ]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._learning:
            self._attempted.append(name)
        if name not in self._hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                self._run_hooks_after(spec.loader, name)
                return spec
        return None

    def _run_hooks_after(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # one loader may serve several modules
                for hook in self._hooks.pop(name, []):
                    hook(sys.modules[name])

        with contextlib.suppress(AttributeError):
            loader.exec_module = exec_module

    def _watched(self, change: Callable[..., None]) -> Any:
        def watched(name: Any, *value: Any) -> None:
            key = os.fsdecode(name)
            if key == "CUDA_VISIBLE_DEVICES" and [*map(os.fsdecode, value)] != [os.getenv(key)]:
                print(
                    f"Warning: this job changes CUDA_VISIBLE_DEVICES from {os.getenv(key)!r}, so it "
                    "may run on a card that was not given to it. Remove that line, and choose cards "
                    "with gpu_ids.",
                    file=sys.stderr,
                )
            if not _library_is_importing(sys._getframe()):
                self._learning = False  # a later import may depend on this variable
            change(name, *value)

        return watched


def _library_is_importing(frame: FrameType | None) -> bool:
    """Whether this frame runs as part of an installed module's import."""
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame is not None and is_installed_path(frame.f_code.co_filename)
