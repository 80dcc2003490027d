"""Seeing which files a statement reads, lists and writes."""

import os
import re

from ..reading import files
from ..snapshots import Has
from . import named_files
from .named_files import NamedFiles
from .passes import Known
from .statements import Statement

_CLOCK_TICK = 0.02  # seconds by which a file's time may lag
_IN_MEMORY = re.compile(r".*(:|mode=)memory.*|sqlite:/{2,3}")  # as a database's address


class FileWatch:
    def __init__(self, known: Known) -> None:
        self.handles: dict[str, list[str]] = {}  # by name, the files that a value may have open
        self._known = known
        self._named, self._before = NamedFiles(), files.Stamps()  # of the running statement

    def begin(self, statement: Statement) -> None:
        effects = statement.effects
        self._named = named_files.of(self._known, effects) if statement.code.calls else NamedFiles()
        statement.named = list(dict.fromkeys(self._named.paths))
        held = [path for name in effects.scope.bindings for path in self.handles.get(name, ())]
        self._before = files.stamps([*statement.named, *held])

    def end(self, statement: Statement, started: float) -> None:
        named, before = self._named, self._before
        if before or named.listed or named.read:
            found = {each: named_files.matches(each) for each in {*named.listed, *named.read}}
            statement.listings = {each: found[each] for each in named.listed}
            read = files.stamps({path for each in named.read for path in found[each]})
            read |= {path: before[path] for path in statement.named}
            statement.stamps = {path: stamp for path, stamp in read.items() if stamp}
            statement.written = files.changed(before)
        if not statement.written and statement.can_run and statement.effects.writer():
            statement.written = set(files.written_since(started - _CLOCK_TICK))
        for name in statement.bound:
            is_handle = (made := statement.made[name]) and made.has & Has.HIDDEN
            self.handles[name] = [path for path in before if is_handle and os.path.isfile(path)]
            if made and is_handle and any(map(_IN_MEMORY.fullmatch, _texts(statement))):
                made.has |= Has.IN_MEMORY


def _texts(statement: Statement) -> list[str]:
    held = (v for each in statement.effects.scope.bindings.values() for v in each.snapshot.atom)
    paths = (str(each) for each in held if isinstance(each, str | os.PathLike))
    return [*paths, *(text for code in statement.effects.called for text in code.strings)]
