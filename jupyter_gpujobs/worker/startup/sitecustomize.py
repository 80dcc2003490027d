"""Python imports this as it starts, in each interpreter below a job, which has it on PYTHONPATH.

That may be another Python than the job's, without this package, so it is loaded by its path.
"""

import importlib.util
import os
import sys


def _join_job() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the one that we have hidden
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)
    if not hasattr(sys, "orig_argv") or "GPUJOBS_JOB" not in os.environ:  # before Python 3.10
        return
    # The job's own multiprocessing children are given far more, by its pickle.
    is_helper = any("from multiprocessing." in w or "loky.backend" in w for w in sys.orig_argv)
    if is_helper and "GPUJOBS_IN_SCRIPT" not in os.environ:
        return
    file = os.path.join(os.path.dirname(os.path.dirname(folder)), "__init__.py")
    spec = importlib.util.spec_from_file_location("jupyter_gpujobs", file)
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("jupyter_gpujobs.worker.interpreters").start()


_join_job()
