"""A job's `!command` and `%run` lines. It fails if its closing one does."""

import os
import re
import runpy
import subprocess
import sys
import traceback
from typing import Any

from .. import system
from ..secrets import masked
from ..shipping import job_notices, shell
from ..shipping.definitions.loading import main_namespace
from ..shipping.modules.scripts import shell_scripts
from ..store import jobfiles
from ..wording import cut_middle
from . import arguments, lifetime, reporting, stack
from .files.routing import in_command
from .frozen_scripts import FrozenScripts
from .interpreters import STARTUP_FOLDER


class CommandFailed(Exception):
    """The job's closing command failed. Its output, in the log, says why."""


class Commands(shell.JobShell):
    def __init__(self, scripts: FrozenScripts) -> None:
        self._scripts = scripts
        self.any_failed = False
        self._closing: tuple[str, BaseException] | None = None  # the last one, if it may close

    def run(self, command: str, **streams: Any) -> "subprocess.CompletedProcess[bytes]":
        self.settle()
        line = arguments.expand(command, system.with_argument)
        for path in shell_scripts(line):
            if self._scripts.is_edited(path):  # a shell reads its script as it goes
                raise RuntimeError(
                    f"{path} has changed since the launch, or is missing here. Launch again."
                )
        if re.search(r"(?<!&)&\s*$", line):  # as ipykernel does
            raise OSError(
                f"{_quoted(f'!{command}')} would be stopped as soon as its job ends. Remove the & or, "
                "for a helper that the job talks to, use subprocess.Popen."
            )
        crashes, signals = len(_notes(jobfiles.CRASHED)), len(_notes(jobfiles.SIGNALLED))
        done = system.run_shell(in_command(line), STARTUP_FOLDER, **streams)
        if reporting.channel:
            reporting.channel.continue_steps()
        if not re.search(r"\b(timeout|p?kill)\b", line):  # or the signal was the command's own
            got = _notes(jobfiles.SIGNALLED)[signals:]
            lifetime.signalled += (int(each) for each in got if each not in _notes(jobfiles.SENT))
        code = done.returncode
        quoted = _quoted(f"!{command}")
        if not code and (crashed := _notes(jobfiles.CRASHED)[crashes:]):
            self.any_failed = True
            job_notices.found[f"{crashed[0]} in a job, but {quoted} hid that. See its log."] = None
        if code and self._fail(f"!{command}", CommandFailed(f"{_quoted(line)} {_ending(code)}.")):
            os.write(2, done.stdout or b"")  # nobody else will read it
        return done

    def run_line_magic(self, magic_name: str, line: str) -> None:
        if magic_name != "run":
            return super().run_line_magic(magic_name, line)
        self.settle()
        try:
            self._run_script(system.split_words(arguments.expand(line, system.with_word)))
        except SystemExit as stop:
            if stop.code:
                code = stop.code if isinstance(stop.code, int) else 1
                if code is not stop.code:
                    print(stop.code, file=sys.stderr)
                self._fail(f"%run {line}", CommandFailed(f"The script {_ending(code)}."))
        except Exception as error:
            if not self._fail(f"%run {line}", error):
                traceback.print_exc()

    def _run_script(self, words: list[str]) -> None:
        """Run it in the job's own `__main__`, where IPython too would leave its variables."""
        words = words[1:] if words[0] == "-i" else words
        main, saved = main_namespace(), (sys.argv[:], sys.path[:])
        self._scripts.install()
        try:
            if words[0] == "-m":
                sys.argv[:] = [words[1], *words[2 + (words[2:3] == ["--"]) :]]
                main.update(runpy.run_module(words[1], run_name="__main__", alter_sys=True))
                return
            path = os.path.abspath(os.path.expanduser(words[0]).removesuffix(".py") + ".py")
            sys.argv[:], main["__file__"] = words, path
            sys.path.insert(0, os.path.dirname(path))
            exec(self._scripts.code(path), main)
        finally:
            sys.argv[:], sys.path[:] = saved
            main.pop("__file__", None)

    def _fail(self, command: str, error: BaseException) -> bool:
        """Note a failure, and return whether nothing follows its line."""
        self.any_failed, self._closing = True, (command, error)
        if not stack.is_at_end([(frame, frame.f_lineno) for frame in stack.user_frames()]):
            self.settle()
        return bool(self._closing)

    def settle(self) -> None:
        """The job has gone on, so a command that failed was not its closing one."""
        if self._closing:
            job_notices.found[
                f"{_quoted(self._closing[0])} failed in a job, which went on as a cell would. Its log "
                "says why. Only a closing command fails a job; join commands with && to stop early."
            ] = None
        self._closing = None

    def check(self, result: object) -> None:
        if self._closing and result is None:
            raise self._closing[1]
        self.settle()


def _notes(kind: str) -> list[str]:
    paths = reporting.channel and reporting.channel.paths
    return jobfiles.read_notes(paths, kind) if paths else []


def _quoted(command: str) -> str:
    return f"`{cut_middle(masked(command.strip()), 80)}`"


def _ending(code: int) -> str:
    return f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
