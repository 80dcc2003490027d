"""Help around the magics: completing their flags, and explaining one that is not at a cell's top."""

from collections.abc import Callable
from typing import Any

from IPython.core.error import TryNext, UsageError
from IPython.core.magic import no_var_expand

from .magic_line import FLAGS


def install(shell: Any) -> None:
    shell.set_hook("complete_command", _complete, re_key=r"\s*%%gpu_sweep\s")
    for name in ("gpu_sweep", "gpu_setup"):
        # Below the first line, IPython takes `%%name` for a line magic called `%name`.
        shell.register_magic_function(_misplaced(name), magic_name=f"%{name}")


def _complete(shell: Any, event: Any) -> list[str]:
    word = event.text_until_cursor.rpartition(" ")[2]
    if not word.startswith("-"):
        raise TryNext
    return [flag[len(word) - len(event.symbol) :] for flag in FLAGS if flag.startswith(word)]


def _misplaced(name: str) -> Callable[[str], None]:
    @no_var_expand
    def explain(line: str) -> None:
        raise UsageError(
            f"%%{name} must be the first line of its cell. Move what is above it, comments too, "
            "below it or into another cell."
        )

    return explain
