"""Which of the notebook's imports a job makes, and which of those can come before everything else.

Jobs import what their code needs, and whatever builds on that: a plug-in may do its work in compiled
code, where no look shows it.
"""

import base64
import os
import sys
from collections.abc import Collection, Iterator
from typing import Any

from ...analysis.modules.choosing import Chosen, Statements
from ...analysis.modules.history import Import
from ...analysis.modules.origins import is_standard
from ...analysis.modules.watch import ModuleWatch
from ...analysis.observing.surroundings import Variables
from ...analysis.reading.syntax import is_within, root
from .. import libraries
from .freezing import Frozen


class Imports:
    def __init__(self, watch: ModuleWatch, chosen: list[Chosen], notebook: Statements) -> None:
        self._packages, self._chosen, self._notebook = watch.contents.packages, chosen, notebook
        self._all = {
            number: event
            for number, (event, *_) in enumerate(chosen)
            if isinstance(event, Import)
            if event.name in sys.modules and root(event.name) in self._packages
            if not event.is_lazy or (event.changed and event.actor and event.actor.is_pure)
        }
        self.is_prepared = any(each.aims & {"os", "sys"} for each in notebook.again)
        self.wanted: dict[int, Import] = {}  # by the number of their event

    def choose(self, used: set[str], needed: Collection[str], frozen: Frozen) -> None:
        """Jobs use those packages, and import the modules `needed` before their first line."""
        first = set(map(root, needed))
        reached = set(map(root, frozen.reached))
        for number, each in self._all.items():
            if each.is_local:
                acts = any(m in frozen.reached or root(m) in used - reached for m in each.changed)
                may_act = not each.is_observed and each.refers_to - {root(each.name)} & reached
                is_wanted = each.name in frozen.reached or acts or may_act
            else:
                is_wanted = root(each.name) in first or bool(self._built_on(each) & used)
            if is_wanted or any(map(is_standard, self._acted_on(each))):
                self.wanted[number] = each
        self.wanted = dict(sorted(self.wanted.items()))

    def names(self) -> list[str]:
        return [each.name for each in self.wanted.values()]

    def _is_plug_in(self, found: Import) -> bool:
        return found.is_local or self._packages[root(found.name)].is_small

    def _acted_on(self, found: Import) -> set[str]:
        """The packages that it changed. A large library's patches of Python's are for its own use."""
        names = set(map(root, found.changed))
        return names if self._is_plug_in(found) else {n for n in names if not is_standard(n)}

    def _built_on(self, found: Import) -> set[str]:
        """The libraries that it changed, or may have changed without a look showing that."""
        packages = self._packages
        unseen = {
            name
            for name in found.refers_to & packages.keys() - {"numpy"}  # as nearly all refer to that
            if name in found.loaded
            or packages[name].has_compiled_code
            or not packages[name].is_small
        }
        names = unseen | self._acted_on(found) if not is_standard(found.name) else ()
        return {name for name in names if not is_standard(name)} - {root(found.name)}

    def for_effect(self, used: set[str]) -> Iterator[str]:
        """The modules that changed those packages, and that have little else to them."""
        for each in self.wanted.values():
            is_single = each.is_local or self._packages[root(each.name)].is_tiny
            if is_single and not each.is_lazy and self._acted_on(each) & used:
                yield each.name

    def later(self) -> dict[str, list[str]]:
        """By package, what to import if a job comes to import that."""
        found: dict[str, list[str]] = {}
        for number, each in self._all.items():
            if not (number in self.wanted or each.is_local):
                names = self._built_on(each)
                for name in sorted(
                    names if self._is_plug_in(each) else names & self._acted_on(each)
                ):
                    found.setdefault(name, []).append(each.name)
        return found

    def early(self, needed: list[str], sent: Collection[object], frozen: Frozen) -> list[str]:
        """The installed modules to import first: up to one that may read what was set before it."""
        notebook, names, late = self._notebook, list[str](), list[str]()
        aimed = [(notebook.positions[a], a.aims) for a in notebook.again if a in notebook.positions]
        changed, loaded, is_untouched = set[str](), set[str](), True
        for number, (event, position, is_needed, _) in enumerate(self._chosen):
            if not isinstance(event, Import):
                if is_needed and event in sent and not libraries.is_cosmetic(event.place):
                    changed.add(event.place.package)
            elif number in self.wanted and event.is_local:
                is_untouched &= not (late or changed or any(at < position for at, _ in aimed))
                is_alike = event.folder in ("", os.getcwd()) and not event.draws
                if is_untouched and is_alike and not self.order(number, False)["environment"]:
                    names += frozen.opening(event.name)
                is_untouched = False  # its statements may prepare for later imports
                changed |= set(map(root, event.changed))
            elif number in self.wanted and not (is_standard(event.name) or event.is_lazy):
                top = root(event.name)
                before = {name for at, aims in aimed if at < position for name in aims}
                read = event.refers_to - (set() if self._is_plug_in(event) else {top})
                read = {name for name in read & (changed | before) if not is_standard(name)}
                if late or read or before & {"os", "sys"}:
                    late.append(event.name if top in loaded else top)
                else:
                    names.append(event.name)
                    loaded |= {top, *event.refers_to}
        rest = (name for name in needed if not any(is_within(name, each) for each in late))
        return list(dict.fromkeys([*names, *rest]))

    def order(self, number: int, is_portable: bool) -> dict[str, Any]:
        """How a job makes that import."""
        found = self.wanted[number]
        then: Variables = {}
        if found.environment is not None and not is_portable:
            then = {
                **found.environment,
                **self._notebook.import_variables.get(root(found.name), {}),
            }
        names = {name for name, _ in then.items() ^ os.environ.items()} if then else ()
        return {
            "name": found.name,
            "is_needed": found.is_local or bool(self._acted_on(found)),
            "folder": "" if is_portable else found.folder,
            "environment": {name: (then.get(name), os.environ.get(name)) for name in names},
            "draws": {k: base64.b64encode(v).decode() for k, v in found.draws.items()},
        }
