"""The debugger's side of `job.debug()`, where the notebook stands in for a terminal."""

import builtins
import os
import sys
import traceback
from types import TracebackType

PROMPT = "GPUJOBS_PROMPT"  # a variable with the text that marks a prompt in the output


def forward_input() -> None:
    """Have `input`, which the debugger uses, ask in the notebook."""
    if not (mark := os.environ.get(PROMPT)):
        return

    def ask(prompt: object = "") -> str:
        print(f"{mark}{prompt}{mark}", end="", flush=True)
        if not (line := sys.stdin.readline()):
            raise EOFError
        return line.removesuffix("\n")

    builtins.input = ask


def post_mortem(trace: TracebackType | None) -> None:
    import pdb

    pdb.post_mortem(trace)


def debug_on_error() -> None:
    """In a script below the job: open the debugger where it fails."""

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        traceback.print_exception(error)
        post_mortem(trace)

    forward_input()
    sys.excepthook = hook
