"""`Trainer(callbacks=[ReportCallback()])` passes what a Lightning module logs on to `report`."""

import importlib.util
import sys
from typing import Any

from .extras import require
from .worker.reporting import report

# Lightning is published under two names. Importing the one that is not in use costs seconds.
_NAMES = ("lightning", "pytorch_lightning")
_IMPORTED = [name for name in _NAMES if sys.modules.get(name)]
_FOUND = _IMPORTED or [name for name in _NAMES if importlib.util.find_spec(name)]
Callback: Any = require((_FOUND or _NAMES)[0], "ReportCallback").Callback


class ReportCallback(Callback):  # type: ignore[misc]
    """Reports each number that `self.log` records, at the global step, from the first process."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # Rejected: `callback_metrics`, where an old validation loss looks like a new one.
        # Rejected: adding a logger, which moves the checkpoints of a Trainer that has none.
        connector = trainer._logger_connector

        def log_metrics(metrics: dict[str, Any], *arguments: Any, **options: Any) -> None:
            type(connector).log_metrics(connector, metrics, *arguments, **options)
            numbers = {name: value for name, value in metrics.items() if name != "step"}
            if numbers and trainer.is_global_zero and not trainer.sanity_checking:
                report(step=trainer.global_step, **numbers)

        connector.log_metrics = log_metrics

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        vars(trainer._logger_connector).pop("log_metrics", None)
