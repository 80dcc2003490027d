"""What a statement has to do with the state of local packages, whose code is not followed."""

from ..observing import surroundings
from ..observing.record import Record
from ..reading import syntax
from ..reading.code import Code, of_function
from ..reading.effects import Effects
from ..reading.syntax import root
from ..snapshots import DATA_SET, name_of
from .steps import Level
from .values import Version

_RUNNERS = {"run", "bash", "sh", "script", "sx", "system"}  # magics


def loaded_by(record: Record, code: Code) -> set[str]:
    """Those that its imports may run the code of, under their names in the record."""
    every = code.imports | record.definitions.imported_by(code.imports)
    return {name_of(each) for each in every if record.known.is_local(each)}


def runs_code(record: Record, code: Code) -> bool:
    """Whether it calls or imports anything that may read the environment."""
    calls = (call for call in code.calls if syntax.magic_name(call) in ("", *_RUNNERS))
    names_it = any("environ" in path for path in code.reads)
    return names_it or any(calls) or any(map(record.known.is_local, code.imports))


def ignores(record: Record, effects: Effects, package: Version, names: dict[str, Version]) -> bool:
    """Whether a package differs only in fields that a statement's modules never name."""
    fields: set[str] = set()
    for write in package.value.writes[: package.done]:
        own = write.step.code
        paths = write.step.sets[1:] if write.step.sets else () if own.calls else own.stores
        holders = (names.get(root(path)) for path in paths)
        # A dict may be handed to a library whole.
        is_known = paths and all(each and each.snapshot.kind != DATA_SET for each in holders)
        if write.level is Level.DIFFERS and not is_known:
            return False
        fields.update(w for p in paths if write.level for w in p.split(".")[1:])
    code = record.watch.editions.code(effects.scope.packages)
    is_read = any(each.may_read(name) for each in code for name in fields)
    called_back = (path for each in effects.scope.functions for path in of_function(each).mentions)
    words = surroundings.words(effects).union(*(path.split(".") for path in called_back))
    return bool(fields) and not is_read and fields.isdisjoint(words)
