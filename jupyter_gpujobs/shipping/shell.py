"""IPython in a job: what `get_ipython()` gives, and what a real shell may not do there."""

import builtins
import functools
import re
import subprocess
import sys
from collections.abc import Collection
from typing import Any, NamedTuple, NoReturn

from ..analysis.observing.imports import when_imported
from ..analysis.reading.syntax import HARMLESS_MAGICS
from ..system import PACKAGE_FOLDER, run_shell


class JobShell:
    """Runs `!command` lines. Its parameters have the names of IPython's."""

    @property
    def user_ns(self) -> dict[str, Any]:
        return vars(sys.modules["__main__"])

    def system(self, cmd: str) -> None:
        self.user_ns["_exit_code"] = self.run(cmd).returncode

    system_raw = system_piped = system

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> list[str] | str:
        from IPython.utils.text import LSString, SList

        run = self.run(cmd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        text = run.stdout.decode(errors="replace")
        return SList(text.splitlines()) if split else LSString(text)

    def run(self, command: str, **streams: Any) -> "subprocess.CompletedProcess[bytes]":
        texts = (each if isinstance(each, str) else format(each.value) for each in parts(command))
        return run_shell("".join(texts), **streams)

    def run_line_magic(self, magic_name: str, line: str) -> None:
        if magic_name not in HARMLESS_MAGICS:
            raise RuntimeError(
                f"%{magic_name} needs the notebook's kernel, and a job has none. Use it in a cell of "
                "its own, or write it as plain Python. `!command` lines do work in a job."
            )

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> None:
        JobShell.run_line_magic(self, magic_name, line)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"get_ipython().{name} needs the notebook's kernel, and a job has none. Use it in a cell "
            "of its own."
        )


current = JobShell()  # a job puts one here that watches its commands


def get_ipython() -> JobShell:
    return current


def keep_main() -> None:
    """Stop a shell that a library creates in this process from taking `__main__` and `display`."""
    when_imported("IPython.core.interactiveshell", _restrain)


def _restrain(module: Any) -> None:
    cls = module.InteractiveShell
    initialise, open_history = cls.__init__, cls.init_history
    if hasattr(initialise, "_gpujobs_restrained"):
        return

    @functools.wraps(initialise)
    def restrained(self: Any, *arguments: Any, **options: Any) -> None:
        main, display = sys.modules["__main__"], vars(builtins).get("display")
        try:
            initialise(self, *arguments, **options)
        finally:
            sys.modules["__main__"] = main
            if display:
                vars(builtins)["display"] = display

    def without_history(self: Any) -> None:
        self.config.HistoryManager.enabled = False  # or many jobs would write the user's database
        open_history(self)

    vars(restrained)["_gpujobs_restrained"] = True
    cls.__init__, cls.init_history = restrained, without_history


class Field(NamedTuple):
    expression: str
    value: object


def parts(command: str, needed: Collection[str] = ()) -> list[str | Field]:
    """Work out `{x}` and `$x` in the user's frame; like IPython, leave them if that fails.

    It must not fail if the command names one of the `needed` variables.
    """
    if "{" not in command and "$" not in command:
        return [command]
    from IPython.utils.text import DollarFormatter

    frame, formatter, found = sys._getframe(), DollarFormatter(), list[str | Field]()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame = frame.f_back
    values: dict[str, Any] = {**frame.f_globals, **frame.f_locals}
    try:
        for text, name, spec, conversion in formatter.parse(command):
            found.append(text)
            if name is not None:
                value = eval(name := f"{name}:{spec}" if spec else name, values)
                found.append(
                    Field("" if conversion else name, formatter.convert_field(value, conversion))
                )
    except Exception as error:
        if lost := [n for n in re.findall(r"(?:\{|\$)(\w+)", command) if n in needed]:
            raise RuntimeError(
                f"The command would not get the swept {lost[0]}, since another of its fields "
                f"cannot be filled in ({type(error).__name__}: {error}). Correct that, or double "
                "the braces or the $ that are meant for the shell."
            ) from None
        return [command]
    return found
