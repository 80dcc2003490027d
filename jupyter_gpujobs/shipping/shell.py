"""What `get_ipython()` gives in a job, so that `!command` lines work there."""

import re
import subprocess
import sys
from collections.abc import Collection
from typing import Any

from ..analysis.reading.syntax import HARMLESS_MAGICS
from ..system import PACKAGE_FOLDER, run_shell


class JobShell:
    def system(self, command: str) -> None:
        vars(sys.modules["__main__"])["_exit_code"] = self.run(command).returncode

    def getoutput(self, command: str) -> list[str]:
        from IPython.utils.text import SList

        run = self.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return SList(run.stdout.decode(errors="replace").splitlines())

    def run(self, command: str, **streams: Any) -> "subprocess.CompletedProcess[bytes]":
        return run_shell(expand(command), **streams)

    def run_line_magic(self, name: str, *arguments: str) -> None:
        if name not in HARMLESS_MAGICS:
            raise RuntimeError(
                f"%{name} needs the notebook's kernel, and a job has none. Use it in a cell of its "
                "own, or write it as plain Python. `!command` lines do work in a job."
            )

    run_cell_magic = run_line_magic


current = JobShell()  # a job puts one here that watches its commands


def get_ipython() -> JobShell:
    return current


def expand(command: str, needed: Collection[str] = ()) -> str:
    """Fill in `{x}` and `$x` from the user's frame; like IPython, leave them if that fails.

    It must not fail if the command names one of the `needed` variables.
    """
    if "{" in command or "$" in command:
        from IPython.utils.text import DollarFormatter

        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            frame = frame.f_back
        values: dict[str, Any] = {**frame.f_globals, **frame.f_locals}
        try:
            return DollarFormatter().vformat(command, [], values)
        except Exception as error:
            if lost := [n for n in re.findall(r"(?:\{|\$)(\w+)", command) if n in needed]:
                raise RuntimeError(
                    f"The command would not get the swept {lost[0]}, since another of its fields "
                    f"cannot be filled in ({type(error).__name__}: {error}). Correct that, or double "
                    "the braces or the $ that are meant for the shell."
                ) from None
    return command
