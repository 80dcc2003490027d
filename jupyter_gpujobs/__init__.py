"""Run many configs of a notebook function on the GPUs at hand.

Names load on first use: every helper process imports this package, and most need very little of it.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .client.grids import grid as grid
    from .client.job import Job as Job
    from .client.job import JobError as JobError
    from .client.launching import launch as launch
    from .client.multi_job_handler import MultiJobHandler as MultiJobHandler
    from .client.ranges import loguniform as loguniform
    from .client.ranges import randint as randint
    from .client.ranges import uniform as uniform
    from .client.stored import attach as attach
    from .client.stored import list_sweeps as list_sweeps
    from .client.sweep import Sweep as Sweep
    from .notebook.launching import launch_study as launch_study
    from .notebook.launching import launch_widget as launch_widget
    from .shipping.values.diagnosis import ShippingError as ShippingError
    from .worker.reporting import current_job as current_job
    from .worker.reporting import progress as progress
    from .worker.reporting import report as report

_MODULES = {
    "Job": "client.job",
    "JobError": "client.job",
    "MultiJobHandler": "client.multi_job_handler",
    "ShippingError": "shipping.values.diagnosis",
    "Sweep": "client.sweep",
    "attach": "client.stored",
    "current_job": "worker.reporting",
    "grid": "client.grids",
    "launch": "client.launching",
    "launch_study": "notebook.launching",
    "launch_widget": "notebook.launching",
    "list_sweeps": "client.stored",
    "loguniform": "client.ranges",
    "progress": "worker.reporting",
    "randint": "client.ranges",
    "report": "worker.reporting",
    "uniform": "client.ranges",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name.startswith(("launch", "MultiJobHandler")):
        _watch_notebook(_MODULES[name])
    value = globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    if _MODULES[name] == "worker.reporting" and "GPUJOBS_JOB" in os.environ:
        # In case the script's start-up hook did not run.
        import_module(".worker.interpreters", __name__).join_job()
    return value


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext jupyter_gpujobs`."""
    _watch_notebook("notebook.magic", "notebook.setup_magic", "notebook.magic_help")
    from .notebook import magic_help
    from .notebook.magic import gpu_sweep
    from .notebook.setup_magic import gpu_setup

    shell.register_magic_function(gpu_sweep, magic_kind="cell")
    shell.register_magic_function(gpu_setup, magic_kind="line_cell")
    magic_help.install(shell)


def _watch_notebook(*modules: str) -> None:
    """Import those of ours, and start watching, as a module is best recorded as it is imported."""
    from .analysis.snapshots import without_collecting

    with without_collecting(are_kept=True):  # one collection would go through all of PyTorch
        for name in modules:
            import_module(f".{name}", __name__)
        from .analysis.modules import origins
        from .client import warmth
        from .shipping.modules import watching
        from .store.layout import INSIDE_A_JOB

        if not os.environ.get(INSIDE_A_JOB):
            warmth.follow_notebook()  # first, so that it starts while the modules are copied
            watching.start()
            if shell := origins.shell():
                import_module(".notebook.recording", __name__).install(shell)
