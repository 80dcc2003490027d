"""The imports that the notebook made for their effect on other modules."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..modules import places
from ..modules.index import is_kernel_machinery, is_standard
from . import statements
from .baselines import MOST_MODULES, Baseline
from .history import Entry

# Of a larger package only the imported file is read, so that looking takes no time to speak of.
_SMALL_PACKAGE = 150_000  # bytes of loaded source
_SMALL_FILE = 40_000  # of such a package; parsing PyTorch's own would take 0.1 s


def find(entries: list[Entry], local: dict[str, Baseline]) -> dict[str, set[str]]:
    """Each such module, with the packages whose jobs need it."""
    mentions = sum((block.mentions for _, block in entries), Counter[str]())
    found: dict[str, set[str]] = {}
    for what, name in dict.fromkeys(each for _, block in entries for each in block.imports):
        module = what if what in sys.modules else what.rpartition(".")[0]
        if module not in sys.modules or is_kernel_machinery(module):
            continue
        package, _, last = what.rpartition(".")
        targets = set(_acted_on(module, local))
        if module == what and package and not mentions[name or last]:  # it has no other use
            targets.add(package)
        found.setdefault(module, set()).update(each.partition(".")[0] for each in targets)
    # Local modules may also have been imported by a computed name, as plug-ins are.
    for module, known in local.items() if len(local) <= MOST_MODULES else ():
        targets = {place.module for place, _, _ in known.effects.made.values()}
        if known.cell is None:
            targets |= statements.acts_on(known.source, known.spec.parent or "", True)
        packages = {each.partition(".")[0] for each in targets} & local.keys()
        found.setdefault(module, set()).update(packages)
    return {module: targets - {module} for module, targets in found.items() if targets - {module}}


def _acted_on(module: str, local: dict[str, Baseline]) -> Iterator[str]:
    if is_standard(module):
        return
    below = [name for name in list(sys.modules) if name.startswith(f"{module}.")]
    is_small = len(below) < 50 and sum(map(_size, below)) < _SMALL_PACKAGE
    if not is_small and module not in local and _size(module) > _SMALL_FILE:
        return
    for name in [module, *below] if is_small else [module]:
        source, package = _source(name), places.variables(sys.modules[name]).get("__package__")
        acted_on = statements.acts_on(source, package or "", False)
        if name in local:  # any decorator of the user's may keep a registry
            more = statements.acts_on(source, package or "", True)
            acted_on |= {each for each in more if each.partition(".")[0] in local}
        for target in acted_on:
            if not (is_standard(target) or f"{target}.".startswith(f"{module}.")):
                yield target


def _file(module: str) -> str:
    path = places.variables(sys.modules.get(module)).get("__file__")
    return path if isinstance(path, str) and path.endswith(".py") else ""


def _size(module: str) -> int:
    with contextlib.suppress(OSError):
        return os.path.getsize(_file(module))
    return 0


def _source(module: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(_file(module)).read_bytes() if _size(module) < _SMALL_PACKAGE else b""
    return b""


def named_submodules(packages: set[str], names: set[str]) -> list[str]:
    """The loaded submodules that code with these attribute names could reach, as `xml.dom`."""
    return [
        module
        for module in list(sys.modules)
        if (parts := module.split("."))[0] in packages
        and parts[1:]
        and names.issuperset(parts[1:])
        and getattr(places.variables(sys.modules[module]).get("__spec__"), "name", "") == module
    ]
