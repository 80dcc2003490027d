"""A magic's cell and its config keys: what to compile, what to send, and what to warn of."""

from collections.abc import Collection
from typing import Any

from ...shipping import bytecode, dotted
from ...shipping.packing import Shipment
from ...shipping.setup_cells import Swept
from ...shipping.state import setup
from ...store.records import Record
from ...wording import suggestion
from .. import magic_body
from . import reading
from .defaults import Rewrite
from .doubts import Doubts
from .reading import Source, root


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
        self.statements = parsed.statements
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
        code = self._rewrites, self._history, self._definitions
        doubts = Doubts(shipment, self.swept, self._configs, self._main, *code)
        found = [text for each in self._rewrites for text in each.notices]
        is_path = {key: "." in key and key not in self._plain for key in self._keys}
        return found + [text for key in self._keys for text in doubts.about(key, is_path[key])]
