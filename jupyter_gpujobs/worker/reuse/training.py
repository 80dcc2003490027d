"""Noticing that a job has trained something which the next job would get."""

import sys
import weakref
from collections.abc import Mapping
from typing import Any

from ...analysis.observing.imports import when_imported
from ..listening import listen
from . import reach

_TRAINERS = ("fit", "partial_fit", "train_on_batch", "learn")  # scikit-learn's, Keras's and SB3's


class Training:
    def __init__(self) -> None:
        self._stepped: list[weakref.ref[Any]] = []  # the parameters that an optimiser has moved
        self._optimisers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._versions: list[tuple[str, Any, int]] = []
        self._fitted: list[str] = []
        when_imported(
            "torch.optim.optimizer", lambda m: m.register_optimizer_step_pre_hook(self._step)
        )

    def watch(self, name: str, value: object) -> None:
        """Watch what a set-up cell has made, also for changes by hand and by a `fit` method."""
        tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        held = reach.held_by([value]).values() if tensor else ()
        weights = (each for each in held if issubclass(type(each), tensor) and each.requires_grad)
        self._versions += [(name, each, each._version) for each in weights]

    def watch_fitting(self, kept: Mapping[str, Any]) -> None:
        def fitting(owner: object, /, *_: Any, **__: Any) -> None:
            self._fitted += [name for name, value in kept.items() if value is owner]

        for cls in {type(value) for value in kept.values()}:
            for method in (name for name in _TRAINERS if callable(getattr(cls, name, None))):
                listen(cls, method, fitting, before=True)

    def trained(self, kept: Mapping[str, Any]) -> str | None:
        """The name of one of these that the job has trained. Call it once the job's own have gone."""
        alive = {id(each) for ref in self._stepped if (each := ref()) is not None}
        self._stepped, self._optimisers = [], weakref.WeakSet()
        names = [
            *self._fitted,
            *(name for name, each, was in self._versions if each._version != was),
        ]
        if alive and not names and alive & reach.held_by(kept.values()).keys():
            names = [name for name, value in kept.items() if alive & reach.held_by([value]).keys()]
        return next(iter(names), None)

    def _step(self, optimiser: Any, *_: object) -> None:
        if optimiser not in self._optimisers:
            self._optimisers.add(optimiser)
            groups = optimiser.param_groups
            self._stepped += [weakref.ref(each) for group in groups for each in group["params"]]
