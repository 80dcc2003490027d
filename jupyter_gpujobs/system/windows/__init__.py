"""Processes, pipes and files on Windows. `posix` and `linux` have the docstrings."""

from ..portable import *  # noqa: F403
from .files import *  # noqa: F403
from .pipes import *  # noqa: F403
from .processes import *  # noqa: F403
from .signals import *  # noqa: F403
