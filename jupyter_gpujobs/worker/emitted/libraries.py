"""Listening to what a job gives tqdm, TensorBoard, W&B, MLflow, Keras and Lightning."""

import contextlib
import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ...analysis.observing.imports import when_imported
from ..listening import is_first_process, listen
from ..reporting import Channel, numbers_in
from . import lines

_CONNECTOR = "trainer.connectors.logger_connector.logger_connector"


def install(channel: Channel) -> None:
    when_imported("tqdm.std", _Tqdm(channel).watch)
    when_imported("keras", _Keras(channel).watch)
    when_imported("wandb", _Wandb(channel).watch)
    when_imported("mlflow.tracking.client", _MLflow(channel).watch)
    for module in ("torch.utils.tensorboard.writer", "tensorboardX.writer"):
        when_imported(module, _TensorBoard(channel).watch)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        when_imported(f"{package}.{_CONNECTOR}", _Lightning(channel).watch)


class _MetricHook:
    name: str

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._counts: dict[str, int] = defaultdict(int)

    def _emit(self, values: Mapping[Any, Any], step: Any = None) -> None:
        is_outranked = self._channel.reported and not self._channel.attempt.objective
        if is_outranked or not is_first_process(self._channel):
            return
        if metrics := numbers_in(values):
            if step is None:
                step = max(self._counts[name] for name in metrics)
                self._counts |= dict.fromkeys(metrics, step + 1)
            self._channel.emit(self.name, numbers_in({"step": step})["step"], metrics)


class _Tqdm(_MetricHook):
    name = "tqdm"

    def watch(self, module: Any) -> None:
        self._names = lines.Names()
        listen(module.tqdm, "set_postfix", self._postfix)
        for method in ("set_postfix_str", "set_description", "set_description_str"):
            listen(module.tqdm, method, self._text)

    def _postfix(
        self, bar: Any, /, ordered_dict: Any = None, refresh: bool = True, **named: Any
    ) -> None:
        values = {**dict(ordered_dict or {}), **named}
        values.pop("v_num", None)  # the number of Lightning's folder
        for name, value in values.items():
            if isinstance(value, str):
                with contextlib.suppress(ValueError):
                    values[name] = float(value.removesuffix("%"))
        self._from_bar(bar, values)

    def _text(self, bar: Any, /, *texts: Any, **named: Any) -> None:
        text = texts[0] if texts else named.get("desc") or named.get("s", "")
        found = lines.parse(text).found
        self._from_bar(bar, {each.name: each.value for each in reversed(found)})

    def _from_bar(self, bar: Any, values: dict[Any, Any]) -> None:
        """A training bar and a validation bar may each have a `loss`, which must not be mixed."""
        frame, callers = sys._getframe(4), list[object]()  # from the user's call
        function = frame.f_code.co_name
        while frame.f_back and len(callers) < 3:
            callers.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        split = lines.split_in(re.sub(r"[:=]\s*[\d.].*", "", getattr(bar, "desc", "")))
        kind = (*callers, split, bar.total)
        prefixes = split, lines.split_in(function), "second", "third"
        names = {name: self._names.of(str(name), kind, *prefixes) for name in values}
        self._emit({names[name]: value for name, value in values.items() if names[name]})


class _TensorBoard(_MetricHook):
    name = "tensorboard"

    def watch(self, module: Any) -> None:
        listen(module.SummaryWriter, "add_scalar", self._scalar)
        listen(module.SummaryWriter, "add_scalars", self._scalars)
        self._names = lines.Names()

    def _scalar(
        self, writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        # Some programs have a writer for training and one for validation, with the same tags.
        folder = os.path.normpath(str(getattr(writer, "logdir", None) or writer.log_dir))
        if tag == "hp_metric":  # Lightning's placeholder
            return
        if name := self._names.of(tag, folder, os.path.basename(folder)):
            self._emit({name: scalar_value}, global_step)

    def _scalars(
        self,
        writer: Any,
        main_tag: str,
        tag_scalar_dict: Any,
        global_step: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        self._emit({f"{main_tag}/{k}": v for k, v in tag_scalar_dict.items()}, global_step)


class _Wandb(_MetricHook):
    name = "wandb"

    def watch(self, module: Any) -> None:
        self._step = 0
        listen(
            module.sdk.wandb_run.Run, "log", lambda run, *given, **named: self._log(*given, **named)
        )
        listen(module, "init", functools.partial(self._begun, module))

    def _begun(self, module: Any, /, *_: Any, **__: Any) -> None:
        if (
            getattr(module.run.log, "__func__", None) is not module.sdk.wandb_run.Run.log
        ):  # it is disabled
            listen(module.run, "log", self._log)
            module.log = module.run.log

    def _log(self, data: Any, step: Any = None, commit: bool | None = None, **_: Any) -> None:
        self._step = self._step if step is None else step
        self._emit(data, self._step)
        self._step += step is None if commit is None else commit


class _MLflow(_MetricHook):
    name = "mlflow"

    def watch(self, module: Any) -> None:
        listen(module.MlflowClient, "log_metric", self._metric)
        listen(module.MlflowClient, "log_batch", self._batch)

    def _metric(
        self,
        client: Any,
        run_id: str,
        key: str,
        value: Any,
        timestamp: Any = None,
        step: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        if not key.startswith("system/"):  # its own monitor's
            self._emit({key: value}, step or None)  # it passes on 0 for a step that was not given

    def _batch(self, client: Any, run_id: str, metrics: Any = (), *_: Any, **__: Any) -> None:
        for each in metrics:
            self._metric(client, run_id, each.key, each.value, step=each.step)


class _Keras(_MetricHook):
    name = "keras"

    def watch(self, module: Any) -> None:
        self._step = -1
        listen(module.callbacks.CallbackList, "on_epoch_end", self._epoch)

    def _epoch(self, callbacks: Any, epoch: int, logs: Any = None) -> None:
        self._step = max(self._step + 1, epoch)  # a second `fit` goes on from the first
        self._emit(logs or {}, self._step)
        self._channel.show_epochs(
            epoch + 1, callbacks.params["epochs"] if self._step == epoch else None
        )


class _Lightning(_MetricHook):
    name = "lightning"

    def watch(self, module: Any) -> None:
        listen(module._LoggerConnector, "log_metrics", self._log)

    def _log(self, connector: Any, metrics: Any, *_: Any, **__: Any) -> None:
        trainer = connector.trainer
        if trainer.is_global_zero and not trainer.sanity_checking:
            self._emit({k: v for k, v in metrics.items() if k != "step"}, trainer.global_step)
