"""What differs between operating systems. The file for each defines the same public names."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

if sys.platform != "linux":
    raise ImportError(
        f"jupyter_gpujobs runs on Linux only, and this is {sys.platform}. "
        "On Windows, start Jupyter inside WSL2; otherwise connect to a kernel on a Linux machine."
    )

from .linux import *  # noqa: F403

PACKAGE_FOLDER = f"{Path(__file__).parents[1]}/"
# Code that imports this very copy of the package, whichever other one a job's PYTHONPATH leads to.
IMPORT_OURSELVES = (
    f"import sys; sys.path[:] = [{str(Path(__file__).parents[2])!r}, *filter(None, sys.path)]; "
    "import jupyter_gpujobs; sys.path.append(sys.path.pop(0))"
)


def python_command(module: str, *arguments: object) -> list[str]:
    """The command that runs `main()` of one of our modules in a new interpreter.

    Not `-m`: that searches the working directory first, where a user's `queue.py` would win.
    """
    code = f"{IMPORT_OURSELVES}; from jupyter_gpujobs.{module} import main; main()"
    return [sys.executable, "-c", code, *map(str, arguments)]


def spawn(module: str, argument: object, **options: Any) -> "subprocess.Popen[bytes]":
    """Start `main()` of one of our modules, with `argument` as JSON. The options are `Popen`'s."""
    quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return subprocess.Popen(python_command(module, json.dumps(argument)), **quiet | options)
