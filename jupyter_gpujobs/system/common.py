"""What every system's file builds on."""

import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, Protocol

PACKAGE_FOLDER = os.path.join(Path(__file__).parents[1], "")
# Code that imports this very copy of the package, whichever other one a job's PYTHONPATH leads to.
IMPORT_OURSELVES = (
    f"import sys; sys.path[:] = [{str(Path(__file__).parents[2])!r}, *filter(None, sys.path)]; "
    "import jupyter_gpujobs; sys.path.append(sys.path.pop(0))"
)
QUIET: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
CRASH = "a crash in native code. The log shows where; check the libraries in use there"


class Family(Protocol):
    """A child process, and all of its descendants."""

    pid: int

    def exit_code(self) -> int | None:
        """The child's own, once it has ended."""

    def is_alive(self) -> bool:
        """Whether any of them is."""

    def terminate(self) -> None:
        """Ask them all to end."""

    def kill(self) -> None:
        """End them all, and return once they have gone."""


def python_command(module: str, *arguments: object) -> list[str]:
    """The command that runs `main()` of one of our modules in a new interpreter.

    Not `-m`: that searches the working directory first, where a user's `queue.py` would win.
    """
    code = f"{IMPORT_OURSELVES}; from jupyter_gpujobs.{module} import main; main()"
    return [sys.executable, "-c", code, *map(str, arguments)]


def single_quoted(line: str, text: str, has_escapes: bool) -> str:
    """Add text to a line that has a Unix shell's quotes, closing and opening one that is open."""
    quote, outer = "", list[str]()  # quoting begins afresh inside `$(`
    for token in re.findall(r"""\\.|["')]|\$?\(""" if has_escapes else """["']""", line):
        if quote == "'" and token[-1] == "'":  # in which nothing is an escape
            quote, outer = "", list[str]()  # quoting begins afresh inside `$(`
        elif (token == "$(" and quote != "'") or (token == "(" and outer and not quote):
            quote, outer = "", [*outer, quote]
        elif token == ")" and outer and not quote:
            quote = outer.pop()
        elif token in ("'", '"') and quote in ("", token):
            quote = "" if quote else token
    return line if quote and not text else f"{line}{quote}{shlex.quote(text)}{quote}"


def free_port() -> int:
    """A port that nobody is using, for `torch.distributed`. We never listen on it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def early_exit(code: int) -> str:
    return f"The job's process exited with code {code} before it returned a result."
