"""Making true in a job what libraries assume of a program that has the machine to itself."""

import contextlib
import inspect
import os
import sys
from typing import Any

from ..analysis.observing.imports import when_imported


def use_own_port() -> None:
    """Have accelerate's `notebook_launcher`, which ignores MASTER_PORT, default to the job's."""

    def set_default(launchers: Any) -> None:
        launcher = launchers.notebook_launcher
        parameters = inspect.signature(launcher).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default != each.empty}
        if "use_port" in defaults and (port := os.getenv("MASTER_PORT")):
            launcher.__defaults__ = tuple((defaults | {"use_port": port}).values())

    when_imported("accelerate.launchers", set_default)


def fail_runs(was_stopped: bool) -> None:
    """End W&B's and MLflow's open runs as failed. They would take our clean exit for success."""
    wandb, mlflow = sys.modules.get("wandb"), sys.modules.get("mlflow")
    with contextlib.suppress(Exception, SystemExit):
        if wandb:
            wandb.teardown(exit_code=255 if was_stopped else 1)  # as W&B has it for Ctrl-C
    with contextlib.suppress(Exception):
        while mlflow and mlflow.active_run():
            mlflow.end_run("KILLED" if was_stopped else "FAILED")
