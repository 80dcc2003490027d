"""Refusing to sweep a cell again over a memory map that its last sweep has changed."""

import ast
import os
import sys

from ..analysis.modules.origins import reachable, stamp
from ..analysis.observing.record import Record
from ..analysis.planner import Request
from ..analysis.planning.steps import PlanError
from ..analysis.reading.code import Code
from ..analysis.reading.scope import Scope
from ..shipping.libraries.numpy import map_under
from ..shipping.packing import Shipment


def check(record: Record, request: Request, shipment: Shipment) -> None:
    """Raise if the cell reads what its own jobs wrote, to a file that Run All would write afresh."""
    run = request.run
    run.maps = {path: stamp(path) for path in shipment.maps}
    for path, now in run.maps.items():
        writers = [s for s in record.statements if path in map(os.path.realpath, s.written)]
        since = record.runs[record.runs.index(writers[-1].run) :] if writers else []
        if all(each.maps.get(path, now) == now for each in since if each.key == run.key):
            continue
        names = {n for n in shipment.names if _holds(record.known.namespace.get(n), path)}
        if read := sorted(names & _read_by(record, request.nodes) - {*request.kept}):
            raise PlanError(
                f"{read[0]} has changed since this cell was first swept, as its jobs write to "
                f"{os.path.basename(path)}. Run the cells again from {writers[-1].quote()}. Or add "
                f"--keep {read[0]}, to go on from what it holds now."
            )


def _holds(value: object, path: str) -> bool:
    inside = reachable([value], lambda each: True)
    maps = (map_under(each) for each in inside if isinstance(each, sys.modules["numpy"].ndarray))
    return any(os.path.realpath(each.filename) == path for each in maps if each is not None)


def _read_by(record: Record, body: list[ast.stmt]) -> set[str]:
    """The names that the cell and its functions use for more than `name[at] = value` and `flush`."""
    scopes = (Scope(Code(node), record.binding, record.definitions) for node in body)
    tops = [*body, *(function for scope in scopes for function in scope.functions)]
    nodes = [node for top in tops for node in ast.walk(top)]
    targets = (each for node in nodes if isinstance(node, ast.Assign) for each in node.targets)
    filled = {each.value for each in targets if isinstance(each, ast.Subscript)}
    filled |= {n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr == "flush"}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in filled}
