"""The `gpujobs` command, for when the notebook is closed."""

import argparse
import functools
import io
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from ..model.ranking import Order
from ..store import options
from ..store.options import flag
from . import commands, doctor


def main() -> None:
    arguments = vars(_parser().parse_args())
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log may hold what the code page cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments.pop("run")(**arguments)
    except BrokenPipeError:  # `gpujobs log ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (LookupError, OSError, ValueError) as error:
        sys.exit(f"gpujobs: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    description = "Look at and control the sweeps in ./.gpujobs, or in GPUJOBS_DIR."
    parser = argparse.ArgumentParser(prog="gpujobs", description=description)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Callable[..., None], **arguments: type) -> argparse.ArgumentParser:
        name = run.__name__.rstrip("_")
        command = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        for each, kind in arguments.items():
            command.add_argument(each, metavar=each.upper(), type=kind)
        return command

    add(commands.list_)
    modes = add(commands.status, name=str).add_mutually_exclusive_group()
    for mode in ("min", "max"):
        order, does = functools.partial(Order, mode=mode), f"rank the jobs, {mode}imum first"
        modes.add_argument(f"--{mode}", dest="order", metavar="METRIC", type=order, help=does)
    log = add(commands.log, name=str, index=int)
    log.add_argument("-f", "--follow", action="store_true", help="until it ends")
    report = add(commands.report, name=str)
    report.add_argument("-o", "--output", metavar="FILE", help="by default, NAME.html")
    add(commands.wait, name=str)
    change, run = add(commands.set_, name=str), add(commands.run, folder=Path)
    run.add_argument("--name", required=True, help="the same command again resumes it")
    for command, name in itertools.product((change, run), options.CONFIGURABLE):
        command.add_argument(flag(name), help=options.FIELDS[name].metadata["does"])
    change.add_argument("--now", action="store_true", help="take jobs off the cards given up")
    add(commands.cancel, name=str)
    clean = add(commands.clean)
    clean.add_argument("names", nargs="*", metavar="NAME", help="by default, all that have ended")
    clean.add_argument("-y", "--yes", action="store_true", help="do not ask")
    add(commands.debug, name=str, index=int)
    add(doctor.doctor)
    return parser
