"""The installed packages that a job has imported, whose versions a resume compares."""

import functools
import itertools
import sys
from collections.abc import Iterable

from ..analysis.modules.origins import is_kernel_machinery, is_standard

_OURS = {"psutil", "xxhash", "threadpoolctl", "pynvml", "amdsmi"}


def _among(modules: Iterable[str]) -> set[str]:
    names = {name.partition(".")[0] for name in modules} - _OURS
    return {name for name in names if not (is_standard(name) or is_kernel_machinery(name))}


@functools.cache
def preloaded() -> tuple[int, set[str]]:
    """A keeper asks before it forks, as going through PyTorch's modules would slow each job."""
    return len(sys.modules), _among(list(sys.modules))


def imported() -> list[str]:
    count, names = preloaded()
    newest = list(itertools.islice(reversed(sys.modules), max(0, len(sys.modules) - count)))
    return sorted(names | _among(newest))
