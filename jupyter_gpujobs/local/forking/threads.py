"""Giving libraries that are already loaded the number of threads that they would have read."""

import functools
import sys
from collections.abc import Mapping

from ...worker import session


def follow(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Follow the change from the environment that they were imported with."""
    changed = {
        kind: int(now[name])
        for kind, name in (("openmp", "OMP_NUM_THREADS"), ("blas", "OPENBLAS_NUM_THREADS"))
        if before.get(name) != now.get(name)
    }
    if not (changed and session.import_output):  # it has an entry for each import
        return
    import psutil
    import threadpoolctl

    threadpoolctl.threadpool_limits(changed)
    if torch := sys.modules.get("torch"):
        # Its own MKL is out of threadpoolctl's reach, and would take no more than the real cores.
        wanted = int(now["MKL_NUM_THREADS"]) if now["MKL_NUM_THREADS"].isdecimal() else 1
        count = min(wanted, psutil.cpu_count(logical=False) or wanted)
        # In each job, since this starts threads.
        session.first_steps.append(functools.partial(torch.set_num_threads, count))
