"""Runs a job under the debugger, and ends all that it started once it, or the kernel, ends."""

import shutil
import signal
import sys
import time

from .. import system


def main() -> None:
    (kernel, since, payload, folder), _ = system.started_with()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    family = system.start_family(
        "worker.debugging", [payload, folder], [], stdin=0, stdout=1, stderr=2
    )
    try:
        while family.exit_code() is None and system.start_time(kernel) == since:
            time.sleep(0.05)
        sys.exit(family.exit_code())
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        family.kill()
        shutil.rmtree(folder, ignore_errors=True)
