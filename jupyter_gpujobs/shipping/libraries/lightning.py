"""Lightning's modules, whose pickles drop the trainer, and so say that they are at epoch 0."""

from types import SimpleNamespace
from typing import Any

from ..values.whole import completed
from .library import Library, Reduced

_COUNTS = ("current_epoch", "global_step", "max_epochs", "global_rank", "local_rank")


class TrainerCounts(SimpleNamespace):
    """Stands for a module's trainer until another takes it on. Stored pickles name this."""

    def __getattr__(self, name: str) -> Any:
        raise (AttributeError if name.startswith("_") else RuntimeError)(
            f"This copy of a LightningModule has only its trainer's counts, and not its {name}. Give "
            "it to a Trainer first, or fit it in a cell under %%gpu_setup."
        )


def _module(module: Any) -> Reduced:
    trainer = vars(module).get("_trainer")
    counts = {name: getattr(trainer, name) for name in _COUNTS if trainer}
    return completed(module, also={"_trainer": TrainerCounts(**counts)}) if counts else None


_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
LIBRARY = Library(reducers={f"{each}.core.module.LightningModule": _module for each in _PACKAGES})
