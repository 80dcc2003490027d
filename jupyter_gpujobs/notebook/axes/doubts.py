"""The notices for an axis that cannot have its effect, each with the line to edit."""

import ast
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ...shipping import bytecode, dotted
from ...shipping.packing import Shipment
from ...shipping.setup_cells import SetupCells, Swept
from ...shipping.state import history, setup
from ...shipping.state.index import source_file
from ...shipping.state.places import ITEM
from ...store.options import FIELDS, flag
from ...store.records import Record
from ...wording import suggestion
from . import derived, reading, unused
from .defaults import Rewrite
from .reading import Definitions, Source, leaf, root
from .unused import Use

_MOST_NAMED = 3  # values that were computed from one axis


class Doubts:
    def __init__(
        self,
        shipment: Shipment,
        swept: Swept,
        configs: list[Record],
        main: dict[str, Any],
        rewrites: list[Rewrite],
        earlier: list[Source],
        definitions: Definitions,
    ) -> None:
        self._shipment, self._keys, self._configs, self._main = shipment, swept.keys, configs, main
        self._rewrites, self._earlier, self._definitions = rewrites, earlier, definitions
        self._cells: unused.Code = [(r.source, n) for r in rewrites[::-1] for n in r.source.body]
        named = (name for name in definitions if name in shipment.definitions)
        self._code: unused.Code = [*self._cells, *(definitions[name] for name in named)]
        in_force = SetupCells(swept)
        remade = (in_force.makers.keys() - in_force.rebound) | {*swept.always}
        self._sent = {name for name in shipment.names if name in main} - remade

    def about(self, key: str, is_path: bool) -> list[str]:
        followed = derived.Derived(key, self._earlier, self._main)
        if stale := list(self._stale(key, is_path, followed.origins)):
            return stale
        if place := next(unused.overwrites(key, self._code), None):
            return [f"{key} is swept, but {place} overwrites it. Remove that line."]
        if place := next(unused.literal_flags(key, self._code), None):
            advice = f"Put {{{self._spelled(key)}}} in place of that value."
            return [f"{key} is swept, but the command has {place}. {advice}"]
        use = max(unused.Uses(name, self._main).most(self._code) for name in followed.names)
        if use is Use.REAL or self._may_be_read_unseen(key, is_path):
            return []
        if leaf(key).lower() == "seed" and (key == "seed" or is_path):
            place = next(unused.seeding(self._code), None) if len(self._configs) > 1 else None
            advice = f"so the replicates may be identical. Pass {self._spelled(key)} there."
            return [f"{key} is swept, but {place} seeds the job again, {advice}"] if place else []
        literal = self._literal(key)
        if use is Use.WEAK:
            return [f"{key} is swept, but may not be used.{literal}"] if literal else []
        advice = self._advice(key) or literal or suggestion(key, self._shipment.names)
        return [f"No code in this sweep reads {key!r}, so its values make no difference.{advice}"]

    def _stale(self, key: str, is_path: bool, origins: derived.Origins) -> Iterator[str]:
        run_again = {history.label(cell.number) for cell in setup.cells}
        origins = {
            k: v
            for k, v in origins.items()
            if root(k) in self._sent and v[0].label not in run_again
        }
        classes = {node.name for _, node in self._cells if isinstance(node, ast.ClassDef)}
        own = derived.by_holder(key, self._main, self._definitions, classes) if is_path else {}
        wanted = [
            (name, origin)
            for name, origin in (own | origins).items()
            if name not in self._keys and not self._is_set_again(name, key)
            if "." not in name or leaf(name) in self._shipment.mentions
        ]
        for name, (source, node) in wanted[:_MOST_NAMED]:
            remedy = (
                f"Put %%gpu_setup at the top of {source.label}, so that each job computes it again."
            )
            is_notebooks_class = source.label.startswith("cell") and isinstance(
                self._main.get(root(key)), type
            )
            if name in own and not is_notebooks_class:
                remedy = "Sweep it too, or compute it where it is used, or in a %%gpu_setup cell."
            yield (
                f"{name} was computed from {key} by {source.quote(node)}, so it does not follow the "
                f"sweep. {remedy}"
            )

    def _is_set_again(self, name: str, key: str) -> bool:
        """Whether the job puts the swept value into it, as into an optimiser's `param_groups`."""
        for _, top in self._cells:
            for node in reading.flattened([top]) if isinstance(top, ast.stmt) else ():
                holder = reading.dotted(top.iter) if isinstance(top, ast.For) else ""
                for target, value in reading.assignments(node):
                    is_inside = "." in target and name in (root(target), root(holder))
                    if is_inside and value and reading.dotted(value) == key:
                        return True
        return False

    def _may_be_read_unseen(self, key: str, is_path: bool) -> bool:
        """Whether it may be reached through a text, the job's config, or a module's code."""
        shipment = self._shipment
        if {"current_job", "config"} <= shipment.mentions:
            return True
        if "." in key:
            holder = self._main.get(root(key))
            kind = holder if isinstance(holder, type) else type(holder)
            if kind.__module__.startswith("omegaconf") and f"{leaf(key)}}}" in repr(holder):
                return True  # through an interpolation
            is_library = isinstance(holder, ModuleType) and not source_file(holder)
            return is_path and (is_library or leaf(key) in shipment.elsewhere)
        every = (node for _, top in self._code for node in ast.walk(top))
        if key in shipment.names and not any(reading.dotted(node) == key for node in every):
            return True
        texts = [
            value for config in self._configs for value in config.values() if type(value) is str
        ]
        texts += [each for each in shipment.mentions if not each.isidentifier()]
        looks_up = bool(shipment.mentions & {"globals", "locals", "eval", "exec"})
        return looks_up and key in bytecode.IDENTIFIER.findall(" ".join(texts))

    def _literal(self, key: str) -> str:
        makers = {
            name: (source, node)
            for source in self._earlier
            for node in reading.flattened(source.body)
            for name, value in reading.assignments(node)
            if name in self._sent and value and root(key) not in dict(reading.assignments(node))
        }
        defaults = [
            node for each in self._rewrites for line in each.again for node in ast.walk(line)
        ]
        classes = [top for _, top in self._code if isinstance(top, ast.ClassDef) and "." in key]
        defaults += [line for each in classes for line in each.body]  # where a path has its value
        place = next(unused.literals(key, [*self._code, *makers.values()], set(defaults)), None)
        return (
            f" The code has {place}: put {self._spelled(key)} in place of that value."
            if place
            else ""
        )

    def _advice(self, key: str) -> str:
        if key in (*FIELDS, "wait"):
            value = self._configs[0].get(key)
            option = flag(f"no_{key}" if value is False else key)
            option += "" if type(value) is bool else f" {value}"
            return f" If you mean the option, write {option}."
        for name in sorted(self._sent - {root(key)}):
            holder = self._main[name]
            if type(holder) is dict and leaf(key) in holder:
                return f' To sweep the one in {name}, write {name}["{leaf(key)}"]=[...].'
            is_settings = isinstance(holder, type) or dotted.is_record(holder)
            if is_settings and leaf(key) in getattr(holder, "__dict__", ()):
                return f" To sweep the one in {name}, write {name}.{leaf(key)}=[...]."
        if "." in key and (place := next(unused.rebindings(key, self._code), None)):
            return f" A function makes its own {root(key)}, by {place}. Remove that line."
        return ""

    def _spelled(self, key: str) -> str:
        """The key as code, with brackets where it leads through a dict."""
        try:
            steps = [step for _, step in dotted.follow(self._main, key)][1:]
        except dotted.PathError:
            return key
        return root(key) + "".join(f"[{k!r}]" if kind == ITEM else f".{k}" for kind, k in steps)
