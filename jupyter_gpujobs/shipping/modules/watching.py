"""This process's watch on its modules, and the clean imports that show what was done before it began."""

import contextlib
import functools
import marshal
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from ... import system
from ...analysis.modules import earlier
from ...analysis.modules.history import CODE, REMOVE
from ...analysis.modules.importing import ImportWatch
from ...analysis.modules.origins import is_standard
from ...analysis.modules.places import Place
from ...analysis.modules.watch import ModuleWatch
from ...store.layout import INSIDE_A_JOB
from ...store.options import NO_CARDS
from ...wording import listed
from .. import libraries
from ..progress import doing
from ..values.diagnosis import ShippingError

_LOAD_FIRST = "Import jupyter_gpujobs, or load it as an extension, before any other code runs."


class Watching:
    def __init__(self) -> None:
        self.watch = ModuleWatch(libraries.is_own)
        ImportWatch(self.watch)
        self.path, self.folder = [each for each in sys.path if isinstance(each, str)], os.getcwd()
        self.unclear: list[Place] = []  # where an edit of the file and a cell cannot be told apart
        with self.watch.quietly():
            self._earlier = earlier.Earlier(self.watch)

    def settle(self) -> None:
        """Bring the watch up to date, for a launch."""
        self.watch.settle()
        if not self.watch.failure:
            self._earlier.read_script()
            self._compare_earlier()
        if self.watch.failure:
            raise ShippingError(
                "What was done to modules is not known, through a fault of jupyter_gpujobs. Please "
                f"report this:\n{self.watch.failure}"
            )

    def _compare_earlier(self) -> None:
        if not (names := self._earlier.modules):
            return
        shown = listed(name for name in names if not (is_standard(name) or "." in name))
        doing(f"Finding what was done to {shown} before jupyter_gpujobs was loaded")
        outlines = _outlines(names, self)
        with self.watch.quietly():
            changes = self._earlier.compare(*outlines)
            edited = {name for name, differs in self.watch.editions.edited().items() if differs}
            doubted = (c for c in changes if c.place.module in edited and c.original is not CODE)
            self.unclear = [each.place for each in doubted if each.action != REMOVE]
            self.watch.add_earlier([each for each in changes if each.place.module not in edited])
        self._earlier.modules = []


# Called as early as can be, since a module is best copied as it is imported.
start = functools.cache(Watching)


def _outlines(names: list[str], watching: Watching) -> list[earlier.ModuleMarks]:
    """Two, so that what differs from one import to the next is known."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        paths, environment = [Path(folder, name) for name in "12"], os.environ.copy()
        environment |= {
            **NO_CARDS,
            "PYTHONDONTWRITEBYTECODE": "1",
            INSIDE_A_JOB: "1",
        }
        children = []
        for path in paths:
            path.write_bytes(marshal.dumps((names, watching.path, sys.argv)))
            options: dict[str, Any] = {
                "cwd": watching.folder,
                "env": environment,
                "stderr": subprocess.DEVNULL,
            }
            children.append(system.spawn("shipping.modules.watching", str(path), **options))
            stack.callback(children[-1].wait)
            stack.callback(children[-1].kill)
        codes = [child.wait() for child in children]
        found = [marshal.loads(path.read_bytes()) for path in paths]
    if failure := next((each for each in found if isinstance(each, str)), any(codes) and "a crash"):
        raise ShippingError(
            "Code ran before jupyter_gpujobs was loaded, and what it did to modules cannot be found, "
            f"since importing them afresh with no GPU failed: {failure}. {_LOAD_FIRST}"
        )
    return found


def main() -> None:
    """Import modules, and write their outline in place of their names."""
    path = Path(system.started_with()[0])
    names, sys.path[:], sys.argv[:] = marshal.loads(path.read_bytes())
    failure = ""
    for name in names:
        try:
            import_module(name)
        except BaseException as error:  # of a library's parts, some cannot be imported by name
            failure = failure or f"{name} raised {error!r}" * ("." not in name)
    path.write_bytes(marshal.dumps(failure or earlier.outline(names)))
    os._exit(0)
