"""Runs one command, and ends all that it started once it, or the kernel that asked for it, ends."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

from .. import system


def main() -> None:
    kernel, command, scratch = json.loads(sys.argv[1])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    system.adopt_orphans()
    try:
        child = subprocess.Popen(command)
        while child.poll() is None and os.getppid() == kernel:
            time.sleep(0.05)
        sys.exit(child.returncode)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        system.kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
