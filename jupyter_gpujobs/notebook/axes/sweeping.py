"""A magic's cell and its config keys: what to compile, what to send, and what to warn of."""

import ast
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

from ...shipping import bytecode, dotted
from ...shipping.packing import Shipment
from ...shipping.setup_cells import SetupCells, Swept
from ...shipping.state import history, setup
from ...shipping.state.index import source_file
from ...store.options import FIELDS, flag
from ...store.records import Record
from ...wording import suggestion
from .. import magic_body
from . import derived, reading, unused
from .defaults import Rewrite
from .reading import Source, leaf, root

_MOST_NAMED = 3  # values that were computed from one axis


class Sweeping:
    def __init__(self, text: str, shell: Any, configs: list[Record], axes: Collection[str]) -> None:
        self._main, self._configs = shell.user_ns, configs
        self._keys = keys = list(dict.fromkeys(key for config in configs for key in config))
        self._history, self._definitions = reading.earlier_cells(), reading.Definitions()
        for source in self._history:
            for node in reading.flattened(source.body):
                self._definitions.note(source, node)
        self._rewrites: list[Rewrite] = []
        rewritten: dict[setup.SetupCell, Any] = {}
        for cell in setup.cells:
            parsed = magic_body.parse_cell(cell.text, shell, "gpu_setup", cell.number)
            rewrite = self._rewrite(cell.label, parsed)
            if rewrite.assigned:
                rewritten[cell] = parsed.compile(rewrite.statements()), rewrite.assigned
        kept = {key for each in self._rewrites for key in each.assigned}
        parsed = magic_body.parse_cell(text, shell)
        body = self._rewrite("this cell", parsed)
        self.code = parsed.compile(body.statements())
        made = kept | body.assigned
        self._plain = {
            key for key in keys if "." in key and not self._leads_somewhere(key, made, axes)
        }
        roots = {root(key) for key in keys if "." in key and key not in self._plain | made}
        optional = self._plain | {key for key in body.assigned if "." in key}
        if kept or optional:  # they count in a resume's comparison
            self.code.kept, self.code.optional = frozenset(kept), frozenset(optional)
        reads = vars(self.code._gpujobs_body)
        reads[bytecode.READS] = sorted(roots.union(reads[bytecode.READS]))
        always = set(configs[0]).intersection(*configs) if configs else set()
        self.swept = Swept(keys, always, roots - always, rewritten)
        self.replaced = [sentence for each in self._rewrites for sentence in each.replaced]

    def _rewrite(self, label: str, parsed: magic_body.ParsedCell) -> Rewrite:
        source = Source(label, parsed.source, parsed.statements)
        self._rewrites.append(Rewrite(source, self._keys, self._definitions))
        return self._rewrites[-1]

    def _leads_somewhere(self, key: str, made: set[str], axes: Collection[str]) -> bool:
        """Whether a dotted key is a path. An axis must be one, but a config's key may be any text."""
        by_body = key in self._rewrites[-1].assigned
        if by_body or root(key) in self._keys:  # only the job can tell
            return True
        try:
            if root(key) not in self._main:
                hint = suggestion(root(key), self._main) or " Run the cell that makes it first."
                raise dotted.PathError(f"There is no {key}: the notebook has no {root(key)}.{hint}")
            dotted.follow(self._main, key)
        except dotted.PathError:
            if key in axes:
                raise
            return False
        return True

    def notices(self, shipment: Shipment) -> list[str]:
        found = [text for each in self._rewrites for text in each.notices]
        cells = [(r.source, node) for r in self._rewrites[::-1] for node in r.source.body]
        named = (name for name in self._definitions if name in shipment.definitions)
        code: unused.Code = [*cells, *(self._definitions[name] for name in named)]
        in_force = SetupCells(self.swept)
        remade = in_force.makers.keys() - in_force.rebound
        sent = (
            {name for name in shipment.names if name in self._main} - remade - {*self.swept.always}
        )
        for key in self._keys:
            followed = derived.Derived(key, self._history, self._main)
            found += (stale := list(self._stale(key, followed.origins, sent, shipment)))
            if not (stale or any(unused.is_used(name, code) for name in followed.names)):
                found += self._unused(key, code, sent, shipment)
        return found

    def _stale(
        self, key: str, origins: derived.Origins, sent: set[str], shipment: Shipment
    ) -> Iterator[str]:
        run_again = {history.label(cell.number) for cell in setup.cells}
        origins = {
            k: v for k, v in origins.items() if root(k) in sent and v[0].label not in run_again
        }
        own: derived.Origins = {}
        if "." in key and key not in self._plain:
            classes = (
                n for r in self._rewrites for n in r.source.body if isinstance(n, ast.ClassDef)
            )
            own = derived.by_holder(key, self._main, self._definitions, {n.name for n in classes})
        wanted = [
            (name, origin)
            for name, origin in (own | origins).items()
            if name not in self._keys and ("." not in name or leaf(name) in shipment.mentions)
        ]
        for name, (source, node) in wanted[:_MOST_NAMED]:
            remedy = (
                f"Put %%gpu_setup at the top of {source.label}, so that each job computes it again."
            )
            if name in own and not (
                source.label.startswith("cell") and isinstance(self._main.get(root(key)), type)
            ):
                remedy = "Sweep it too, or compute it where it is used, or in a %%gpu_setup cell."
            yield (
                f"{name} was computed from {key} by {source.quote(node)}, so it does not follow the "
                f"sweep. {remedy}"
            )

    def _unused(self, key: str, code: unused.Code, sent: set[str], shipment: Shipment) -> list[str]:
        is_path = "." in key and key not in self._plain
        if self._may_be_read_unseen(key, code, shipment):
            return []
        if leaf(key).lower() == "seed" and (key == "seed" or is_path):
            places = list(unused.seeding(code)) if len(self._configs) > 1 else []
            return [
                f"{key} is swept, but {place} seeds the job again, so the replicates may be "
                f"identical. Pass {key} there."
                for place in places[:1]
            ]
        makers = {
            name: (source, node)
            for source in self._history
            for node in reading.flattened(source.body)
            for name, value in reading.assignments(node)
            if name in sent and value and name != root(key)
        }
        place = next(unused.literals(key, [*code, *makers.values()]), None)
        is_read = leaf(key) in shipment.mentions if is_path else key in shipment.names
        is_read |= any(key in reading.names_read(node) for _, node in code)
        if is_read and not place:
            return []
        return [f"{self._opening(key, is_read)}{self._advice(key, place, sent, shipment)}"]

    def _may_be_read_unseen(self, key: str, code: unused.Code, shipment: Shipment) -> bool:
        """Whether it may be reached through a text, the job's config, or a module's code."""
        if {"current_job", "config"} <= shipment.mentions:
            return True
        if "." in key:
            holder = self._main.get(root(key))
            kind = holder if isinstance(holder, type) else type(holder)
            if kind.__module__.startswith("omegaconf") and f"{leaf(key)}}}" in repr(holder):
                return True  # through an interpolation
            is_imported = isinstance(holder, ModuleType) or kind.__module__ != "__main__"
            is_library = isinstance(holder, ModuleType) and not source_file(holder)
            return key not in self._plain and (
                is_library or (is_imported and leaf(key) in shipment.elsewhere)
            )
        if key in shipment.names and not any(
            reading.dotted(n) == key for _, top in code for n in ast.walk(top)
        ):
            return True
        texts = [
            value for config in self._configs for value in config.values() if type(value) is str
        ]
        looks_up = bool(shipment.mentions & {"globals", "locals", "eval", "exec", "get_ipython"})
        fields = " ".join(
            [*texts, *(each for each in shipment.mentions if not each.isidentifier())]
        )
        return looks_up and key in bytecode.IDENTIFIER.findall(fields)

    def _opening(self, key: str, is_read: bool) -> str:
        if is_read:
            return f"{key} is swept, but the code only shows it."
        return f"No code in this sweep reads {key!r}, so its values make no difference."

    def _advice(self, key: str, place: str | None, sent: set[str], shipment: Shipment) -> str:
        if key in (*FIELDS, "wait"):
            value = self._configs[0].get(key)
            option = (
                flag(key)
                if value is True
                else flag(f"no_{key}")
                if value is False
                else f"{flag(key)} {value}"
            )
            return f" If you mean the option, write {option}."
        for name in sorted(sent) if "." not in key else ():
            holder = self._main[name]
            if type(holder) is dict and key in holder:
                return f' To sweep the one in {name}, write {name}["{key}"]=[...].'
            if (isinstance(holder, type) or dotted.is_record(holder)) and key in getattr(
                holder, "__dict__", ()
            ):
                return f" To sweep the one in {name}, write {name}.{key}=[...]."
        if place:
            return f" It has {place} instead: put {key} in place of that value."
        return suggestion(key, shipment.names)
