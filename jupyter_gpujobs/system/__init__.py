"""What differs between operating systems. `linux`, `macos` and `windows` define the same names.

`forking` has what only Linux offers, for the code that runs when `CAN_FORK` is true.
"""

import ctypes
import os
import sys

from .common import IMPORT_OURSELVES as IMPORT_OURSELVES
from .common import PACKAGE_FOLDER as PACKAGE_FOLDER
from .common import Family as Family
from .common import free_port as free_port
from .common import python_command as python_command


def _offers_what_linux_does() -> bool:
    """By the system itself. Python's own names depend on the headers that it was built with."""
    return hasattr(ctypes.CDLL(None), "prctl") and os.path.exists("/proc/self/stat")


if sys.platform == "win32":
    from .windows import *  # noqa: F403
else:
    from .posix import *  # noqa: F403

    if sys.platform == "linux" and _offers_what_linux_does():
        from .linux import *  # noqa: F403
    else:
        from .macos import *  # noqa: F403


def cuda_is_initialised() -> bool:
    """Whether this process has called cuInit, found without calling it."""
    count = ctypes.byref(ctypes.c_int())
    return cuda_is_loaded() and cuda_driver().cuDeviceGetCount(count) == 0  # noqa: F405
