"""Beginning the record with the cells that ran before it did, of which only the text is known."""

import ast
import os

from .. import generators
from ..reading import files
from ..reading.code import Code
from ..reading.scope import Binding, Scope
from ..reading.syntax import Source
from ..snapshots import Snapshot, is_package
from .record import Record
from .statements import Run, Statement


def adopt(record: Record, cells: list[tuple[Run, Source, list[ast.stmt]]]) -> None:
    now = {name: record.take(name, record.value(name)) for name in record.variables()}
    bindings = {name: Binding(snapshot) for name, snapshot in now.items()}
    last: dict[str, Statement] = {}
    for run, source, nodes in cells:
        record.runs.append(run)
        for code in map(Code, nodes):
            record.definitions.add(code, source)
            statement = record.add(run, source, Scope(code, bindings.get, record.definitions))
            statement.is_observed, statement.seeds = False, statement.effects.seeds
            statement.bound = set().union(*(each.binds for each in statement.effects.called))
            if _binds_unnamed(code):
                statement.bound |= now.keys() - last.keys()
            for name in statement.bound:  # as a value that no other is equal to
                statement.made[name] = Snapshot(-statement.serial, -statement.serial)
                last[name] = statement
    for name, statement in last.items():
        statement.made[name] = now.get(name)
    record.first |= {name: now[name] for name in now.keys() - last.keys()}
    earlier = set(record.first)
    for statement in record.statements:
        final = {name for name in statement.bound & now.keys() if last[name] is statement}
        record.tie(statement, earlier, final)
        earlier |= {name for name in final if now[name].parts or now[name].definitions}
    for statement in (each for each in record.statements if not each.code.is_plain):
        reached, effects = set(statement.effects.scope.bindings), statement.effects
        statement.named = files.named(effects.scope, effects.called)
        if effects.writer():
            statement.written = {path for path in statement.named if os.path.isfile(path)}
        changed = statement.effects.changes(by_libraries=True)
        local = (name for name in filter(is_package, changed) if record.known.is_local(name[1:-1]))
        statement.unsure |= {name for name in local if record.binding(name)}
        record.note_unseen(statement, reached, lambda found: bool(found.identity))
    record.draws.first = generators.states()


def _binds_unnamed(code: Code) -> bool:
    return code.runs_script or (code.binds_unnamed and bool(code.imports))
