"""Writing to the sweep's diagnostic log, which is the stderr of the supervisor and its helpers."""

import contextlib
import os
import time


def log_diagnostic(text: str) -> None:
    entry = f"{time.strftime('%Y-%m-%d %H:%M:%S')} [{os.getpid()}] {text.rstrip()}\n"
    with contextlib.suppress(OSError):  # the disk may be full
        os.write(2, entry.encode(errors="backslashreplace"))
