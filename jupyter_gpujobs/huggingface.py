"""`Trainer(callbacks=[ReportCallback()])` passes what Hugging Face's Trainer logs on to `report`."""

import numbers
from typing import Any

from .extras import require
from .worker.reporting import report

TrainerCallback: Any = require("transformers", "ReportCallback").TrainerCallback


class ReportCallback(TrainerCallback):  # type: ignore[misc]
    """Reports every number that the Trainer logs, at its global step, from the first process only."""

    def on_log(
        self, args: Any, state: Any, control: Any, logs: dict[str, Any] | None = None, **others: Any
    ) -> None:
        metrics: dict[str, Any] = {
            name: value
            for name, value in (logs or {}).items()
            if isinstance(value, numbers.Real) and name != "step"
        }
        if metrics and state.is_world_process_zero:
            report(step=state.global_step, **metrics)
