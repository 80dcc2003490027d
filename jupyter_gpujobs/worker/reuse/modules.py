"""Telling whether a job has left its modules as it found them.

The user's own are compared whole. Of a large library, only the modules that the code names and those
that hold its settings are, since looking at all of PyTorch takes longer than a short job.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...analysis.modules import holders
from ...analysis.modules.contents import Holder, ModuleContents, WatchedPackage
from ...analysis.modules.origins import holds_users_code, is_kernel_machinery, is_standard
from ...analysis.modules.watch import is_bookkeeping
from ...analysis.reading.bytecode import IDENTIFIER
from ...analysis.reading.syntax import root
from ...analysis.snapshots import MISSING, Package, variables
from ...shipping import libraries
from ...shipping.manifest import Manifest
from ...shipping.modules import updates
from ...system import PACKAGE_FOLDER
from .looking import Look

_HOLDS_SETTINGS = re.compile(r"\._?(config|options|settings|global_state)$")
_RESTORED_WHOLE = ("keras.src.backend.common.global_state",)  # which counts layers, to name them
_NEVER = {"sys", "tqdm", "threading", "logging", "warnings", "multiprocessing", "atexit", "re"}


class Modules:
    def __init__(self, manifest: Manifest) -> None:
        self._local = set(map(root, manifest.modules))
        self._words = {"builtins", *IDENTIFIER.findall(" ".join(manifest.sources.values()))}
        self._words.update(part for name in manifest.imports for part in name.split("."))
        self._contents, self._whole, self._known = ModuleContents(), ModuleContents(), set[str]()
        self._digests: dict[str, object] = {}

    def is_local(self, name: str) -> bool:
        return root(name) in self._local

    def digests(self) -> dict[str, object]:
        names = sorted(self._local & sys.modules.keys())
        return {name: Look(Package(name, True).contents(), self._local).digest for name in names}

    def note(self) -> None:
        """Take the modules as they are for what a fresh process would have."""
        self.note_local()
        for holder, now in self._changed():
            holder.seen = now
        self.note_new()

    def note_local(self) -> None:
        self._digests = self.digests()

    def note_new(self) -> None:
        if len(sys.modules) == len(self._known):
            return
        loaded = dict(sys.modules)
        new, self._known = loaded.keys() - self._known, set(loaded)
        sizes, chosen = Counter(map(root, loaded)), {}
        for name in filter(self.is_local, new):
            self._words.update(variables(loaded[name]))
        for name in new:
            top, module = root(name), loaded[name]
            if top in self._words and not (
                top in _NEVER or top in self._local or is_kernel_machinery(top)
            ):
                package = WatchedPackage(False, is_standard(top), modules=sizes[top] - 1)
                is_small = package.is_small and not package.is_standard
                if name in _RESTORED_WHOLE:
                    self._whole.add_modules({name: module})
                elif (
                    is_small or _HOLDS_SETTINGS.search(name) or self._words >= set(name.split("."))
                ):
                    self._contents.packages.setdefault(top, package)
                    chosen[name] = module
        counts = {top: each.modules for top, each in self._contents.packages.items()}
        self._contents.add_modules({k: v for k, v in chosen.items() if hasattr(v, "__dict__")})
        for top, count in counts.items():
            self._contents.packages[top].modules = max(count, sizes[top])

    def changed_local(self) -> str:
        now = self.digests()
        return next((name for name, was in self._digests.items() if now.get(name) != was), "")

    def _changed(self) -> Iterator[tuple[Holder, dict[Any, Any]]]:
        for package in self._contents.packages.values():
            for group in (each for each in package.groups if each.may_have_changed()):
                yield from (
                    (each, holders.READERS[each.way][0](each.obj)) for each in group.holders
                )

    def restore(self) -> str:
        """Put back the libraries' plain settings. Returns the name of what else has changed, if any."""
        self._whole.restore()
        for holder, now in self._changed():
            for key in [*now, *(holder.seen.keys() - now.keys())]:
                old, new = holder.seen.get(key, MISSING), now.get(key, MISSING)
                if old is not new and self._matters(holder, key, old, new):
                    place = holder.place_of(key)
                    is_setting = _HOLDS_SETTINGS.search(place.module) or old is None
                    if not (is_setting and holders.is_atom(new) and holder.way != holders.SET):
                        return str(place)
                    updates.remove(place, None) if old is MISSING else updates.put(place, old)
        return self.changed_local()

    def _matters(self, holder: Holder, key: Any, old: Any, new: Any) -> bool:
        place, package = holder.place_of(key), self._contents.packages[root(holder.module)]
        is_ours = any(
            getattr(getattr(e, "__code__", 0), "co_filename", "").startswith(PACKAGE_FOLDER)
            for e in (new, getattr(new, "__func__", 0), type(new).__call__)
        )
        if (
            is_ours
            or libraries.is_own(place)
            or is_bookkeeping(holder.way, place.parent, key, new, False)
        ):
            return False
        if are_plain := holders.is_atom(new) and (old is MISSING or holders.is_atom(old)):
            if type(old) is type(new) and old == new:
                return False
            is_public = not re.search(r"[.'\"]_", str(place))
            are_plain = is_public or bool(_HOLDS_SETTINGS.search(place.module))
        is_swapped = key in self._words and callable(old) and not hasattr(new, "__wrapped__")
        is_small = package.is_small and not package.is_standard
        return bool(are_plain or is_swapped or is_small or holds_users_code(new))
