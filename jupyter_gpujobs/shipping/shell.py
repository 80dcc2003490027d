"""What `get_ipython()` gives in a job, so that `!command` lines work there."""

import contextlib
import subprocess
import sys
from typing import Any

HARMLESS_MAGICS = {"matplotlib", "config", "load_ext", "autoreload"}


class JobShell:
    def system(self, command: str) -> None:
        vars(sys.modules["__main__"])["_exit_code"] = _run(_expand(command)).returncode

    def getoutput(self, command: str) -> list[str]:
        from IPython.utils.text import SList

        run = _run(_expand(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return SList(run.stdout.decode(errors="replace").splitlines())

    def run_line_magic(self, name: str, *arguments: str) -> None:
        if name not in HARMLESS_MAGICS:
            raise RuntimeError(
                f"%{name} needs the notebook's kernel, and a job has none. Use it in a cell of its "
                "own, or write it as plain Python. `!command` lines do work in a job."
            )

    run_cell_magic = run_line_magic


def get_ipython() -> JobShell:
    return JobShell()


def _run(command: str, **streams: Any) -> Any:
    import shutil

    return subprocess.run(command, shell=True, executable=shutil.which("bash"), **streams)


def _expand(command: str) -> str:
    """Fill in `{x}` and `$x` from the user's frame; like IPython, leave them if that fails."""
    if "{" in command or "$" in command:
        from IPython.utils.text import DollarFormatter

        frame = sys._getframe(2)
        values: dict[str, Any] = {**frame.f_globals, **frame.f_locals}
        with contextlib.suppress(Exception):
            return DollarFormatter().vformat(command, [], values)
    return command
