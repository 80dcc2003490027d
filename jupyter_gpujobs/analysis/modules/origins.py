"""Whose a module is: the user's, an installed library's, Python's, or the kernel's."""

import contextlib
import functools
import gc
import itertools
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from ...system import PACKAGE_FOLDER
from ..snapshots import variables

# These hold the kernel's own workings, and the outputs and variables of its cells.
_MACHINERY = {
    *("IPython", "ipykernel", "ipywidgets", "anywidget", "jupyter_client", "jupyter_gpujobs"),
    *("traitlets", "comm", "debugpy", "zmq", "tornado", "jedi", "parso", "prompt_toolkit"),
    *("cloudpickle", "linecache", "_pytest", "matplotlib_inline", "__main__", "__mp_main__"),
}
_MOST_SEARCHED = 1000  # objects


def shell() -> Any:
    """IPython's, if this process has one."""
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def stamp(path: str) -> object:
    """What changes when a file is written."""
    with contextlib.suppress(OSError):
        return (found := os.stat(path)).st_mtime_ns, found.st_size
    return None


def is_kernel_machinery(module: str) -> bool:
    return module.partition(".")[0] in _MACHINERY


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _installed_roots() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    roots = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    roots += [os.path.join(sys.base_prefix, "DLLs")]  # the compiled part of Windows's stdlib
    # There, `site` also names the environment's own folder, which may be the user's project.
    roots += [each for each in site.getsitepackages() if each != sys.prefix]
    roots += [site.getusersitepackages(), PACKAGE_FOLDER]
    roots += [*map(os.path.realpath, roots)]
    return tuple(os.path.normcase(os.path.join(root, "")) for root in roots)


# Found now, since finding them imports a module, and our hooks on imports ask for them.
_INSTALLED_ROOTS = _installed_roots()


@functools.lru_cache(maxsize=16384)
def is_installed_path(path: str) -> bool:
    path = os.path.normcase(path)
    in_packages_folder = any(
        f"{os.sep}{kind}-packages{os.sep}" in path for kind in ("site", "dist")
    )
    return in_packages_folder or path.startswith(_INSTALLED_ROOTS)


def source_file(module: object) -> str | None:
    """The file of a local module, or None for an installed one."""
    origin = getattr(variables(module).get("__spec__"), "origin", None)
    is_source = isinstance(origin, str) and origin.endswith(".py")
    return origin if is_source and not is_installed_path(origin) else None


def is_users(package: str) -> bool:
    """Whether an imported package is the user's own, and not installed."""
    module = sys.modules.get(package)
    if module is None or is_kernel_machinery(package):
        return False
    found = variables(module)  # a folder with no `__init__.py` has no file
    folders = [] if found.get("__file__") else list(found.get("__path__", ()))
    return bool(source_file(module)) or any(not is_installed_path(each) for each in folders)


def is_users_code(obj: Any) -> bool:
    """Whether it is a function or a class of the notebook's, or of a local module's."""
    if type(obj) is FunctionType:
        home = obj.__globals__.get("__name__")
    else:
        home = issubclass(type(obj), type) and variables(obj).get("__module__")
    return type(home) is str and (home == "__main__" or is_users(home.partition(".")[0]))


def _is_not_machinery(obj: object) -> bool:
    return not is_kernel_machinery(str(type(obj).__module__)) or type(obj).__module__ == "__main__"


def holds_users_code(*values: object) -> bool:
    return any(
        map(is_users_code, itertools.islice(reachable(values, _is_not_machinery), _MOST_SEARCHED))
    )


def reachable(values: Iterable[object], is_opened: Callable[[Any], bool]) -> Iterator[Any]:
    """Those objects and what they hold, nearest first, short of the insides of classes and modules."""
    pending, seen = list[Any](values), set[int]()
    for obj in pending:
        if id(obj) not in seen:
            seen.add(id(obj))
            yield obj
            if type(obj) is FunctionType:
                pending += [*(obj.__closure__ or ()), *vars(obj).values()]
            elif not issubclass(type(obj), type | ModuleType) and is_opened(obj):
                pending += gc.get_referents(obj)
