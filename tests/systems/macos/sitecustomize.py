"""Takes from each Python that has this folder on its PYTHONPATH what Linux has and macOS lacks."""

import fcntl
import os
import select
import signal
import sys

_LACKED = {
    os: "pipe2 O_PATH O_TMPFILE sched_getaffinity sched_setaffinity pidfd_open memfd_create eventfd",
    signal: "SIGRTMIN SIGRTMAX pidfd_send_signal sigtimedwait",
    fcntl: "F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_SETPIPE_SZ",
    select: "epoll",
}
for module, names in _LACKED.items():
    for name in names.split():
        vars(module).pop(name, None)


_OPENERS = ("pathlib", "jupyter_gpujobs.worker.files")  # which open files for their callers


def _is_ours():
    """psutil, which has a way of its own on macOS, and the jobs' code may go on using Linux's."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("jupyter_gpujobs.")


def _refuse(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] == "prctl":
        raise AttributeError("prctl")
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(
        ("/proc", "/sys/")
    ):
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"].startswith(_OPENERS):
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("jupyter_gpujobs."):
            raise SystemError(f"macOS has no {arguments[0]}")
    elif event == "fcntl.fcntl" and arguments[1] in (36, 37, 38):
        raise SystemError("macOS has no such lock")
    elif event == "os.fork" and _is_ours():
        raise SystemError("Apple's libraries do not survive a fork")


sys.addaudithook(_refuse)
