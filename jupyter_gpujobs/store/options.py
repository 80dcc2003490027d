"""The options of a launch, each declared once with its default, its check and its help."""

import dataclasses
import inspect
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar

from ..errors import UsageTypeError, UsageValueError
from ..wording import suggestion

P = ParamSpec("P")
Given = TypeVar("Given")
Checked = TypeVar("Checked")
Result = TypeVar("Result")
# The variables that choose a process's cards.
VISIBLE_DEVICES = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
NO_CARDS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
_UNITS = {1: "s sec second", 60: "m min minute", 3600: "h hr hour", 86400: "d day"}
_SECONDS = {"": 1} | {
    name + ending: seconds
    for seconds, names in _UNITS.items()
    for name in names.split()
    for ending in ("", "s")[: len(name)]  # so that "ms" is not minutes
}
_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)"


Spelling = Callable[..., str]  # `keyword` or `flag`


def keyword(name: str, value: str = "") -> str:
    """An option as a Python call has it: `gpu_ids`, or `if_changed="keep"`."""
    return f'{name}="{value}"' if value else name


def flag(name: str, value: str = "") -> str:
    """An option as the magic and the command have it: `--gpu-ids`, or `--if-changed keep`."""
    return f"--{name.replace('_', '-')} {value}".rstrip()


def spelling(variable: str) -> Spelling:
    """For a sweep that the magic put in that variable or, with none, that a call launched."""
    return flag if variable else keyword


def _integer(least: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if isinstance(value, bool) or operator.index(value) < least:
            raise ValueError
        return operator.index(value)

    return check


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError
    return bool(value)


def _gpu_ids(value: Any) -> list[int]:
    ids = [_integer(0)(each) for each in (value if isinstance(value, Iterable) else [value])]
    if not ids:
        raise ValueError
    return list(dict.fromkeys(ids))


def _bytes(value: Any) -> int:
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgt])i?b?", value.strip().lower())
    size = int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1)) if match else 0
    return _integer(1)(size)


def _seconds(value: Any) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str):
        part, text = rf"{_NUMBER}\s*([a-z]*)", value.strip().lower()
        whole = re.fullmatch(rf"(?:[0-9.]+\s*[a-z]+\s*)+|{_NUMBER}", text) and text.count(".") < 2
        value = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(part, text)) if whole else 0
    if isinstance(value, bool) or not 0 < value < math.inf:
        raise ValueError
    return float(value)


def _name(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError
    return value


def _if_changed(value: Any) -> str:
    return {choice: choice for choice in ("error", "keep", "rerun")}[value]


def _rerun(value: Any) -> dict[str, Any]:
    if not (value and all(isinstance(key, str) for key in value.keys())):  # noqa: SIM118
        raise ValueError
    return dict(value)


def _env(value: Any) -> dict[str, str]:
    env = {k: str(v) if isinstance(v, int | float) else os.fsdecode(v) for k, v in value.items()}
    if any(not name or "=" in name or "\0" in name + text for name, text in env.items()):
        raise ValueError
    return env


class Option(Generic[Given, Checked]):
    """The type of an option that callers give in one form, and that `check` turns into another.

    Type checkers take a dataclass field's argument from `__set__`, and its value from `__get__`.
    mypy does not do so for a frozen dataclass, and so those below are not frozen.
    """

    if TYPE_CHECKING:

        def __get__(self, options: object, owner: object) -> Checked: ...

        def __set__(self, options: object, value: Given) -> None: ...


def _option(default: Any, check: Callable[[Any], Any], takes: str, does: str) -> Any:
    return dataclasses.field(
        default=default, metadata={"check": check, "takes": takes, "does": does}
    )


_COUNT, _SWITCH = "a whole number from 1", "True or False"
_TIME, _METRIC = 'seconds, a timedelta, or text such as "90s" or "2h"', "the name of a metric"


@dataclasses.dataclass(kw_only=True)
class ConfigurableOptions:
    """The options that can be changed while a sweep runs."""

    gpu_ids: Option[int | Iterable[int] | None, list[int] | None] = _option(
        None,
        _gpu_ids,
        "one id or several, such as [0, 1]",
        "The GPUs to use; all visible by default. Positions in CUDA_VISIBLE_DEVICES if it is set.",
    )
    jobs_per_gpu: int | Literal["auto"] | None = _option(
        None,
        lambda value: value if value == "auto" else _integer(1)(value),
        f'{_COUNT}, or "auto"',
        'Jobs on each GPU at once: 1, or as many as gpu_memory fits. "auto" measures.',
    )
    gpu_memory: Option[str | None, int | None] = _option(
        None, _bytes, 'a size with its unit, such as "6GB"', "Reserved for each job on each card."
    )
    timeout: Option[float | str | timedelta | None, float | None] = _option(
        None, _seconds, _TIME, "For each attempt."
    )
    retries: int = _option(
        0, _integer(0), "a whole number from 0", "Extra attempts after a failure or timeout."
    )
    trials: int | None = _option(
        None, _integer(1), _COUNT, "Search, and try so many settings in all, earlier ones included."
    )
    budget: Option[float | str | timedelta | None, float | None] = _option(
        None, _seconds, _TIME, "After this time, no job starts."
    )


@dataclasses.dataclass(kw_only=True)
class RunOptions(ConfigurableOptions):
    """The options that say how jobs run. They are stored with the sweep, in its `LaunchSpec`."""

    gpus_per_job: int = _option(1, _integer(1), _COUNT, "How many cards each job sees.")
    skip_busy: bool = _option(
        False, _switch, _SWITCH, "Never start on a card that somebody else's process is using."
    )
    max_failures: int | None = _option(
        None, _integer(1), _COUNT, "After this many failed jobs, cancel those still queued."
    )
    preload: bool = _option(True, _switch, _SWITCH, "False starts a new interpreter for every job.")
    reuse: bool = _option(
        False, _switch, _SWITCH, "Run job after job in each slot's process, which keeps its caches."
    )
    auto_metrics: bool = _option(
        True, _switch, _SWITCH, "Take metrics from what a job prints or logs, unless it reports."
    )
    stop_early: bool = _option(
        False, _switch, _SWITCH, "Stop the settings whose objective is not among the best so far."
    )
    task: Option[str | Iterable[str] | None, list[str] | None] = _option(
        None,
        lambda value: [*map(_name, value.split(",") if isinstance(value, str) else value)],
        "a config key, or several",
        "Compare only jobs with the same value of it, as for a key called dataset, task or env.",
    )
    grace: int | None = _option(
        None, _integer(1), _COUNT, "How many values of the objective a job gives before that."
    )


@dataclasses.dataclass(kw_only=True)
class Options(RunOptions):
    """Every option. Those declared here concern only the launch itself."""

    name: str | None = _option(
        None, _name, "some text", "Launching a stored sweep's name again resumes it."
    )
    minimize: str | None = _option(None, _name, _METRIC, "The objective, if the lowest wins.")
    maximize: str | None = _option(None, _name, _METRIC, "The objective, if the highest wins.")
    if_changed: Literal["error", "keep", "rerun"] = _option(
        "error",
        _if_changed,
        '"error", "keep" or "rerun"',
        "On resuming with changed code: raise, keep the finished results, or run everything.",
    )
    rerun: Mapping[str, Any] | None = _option(
        None,
        _rerun,
        'a dict of config values, such as {"method": "ours"}',
        "On resuming, run the matching jobs again with today's code, and keep the others.",
    )
    limit: int | None = _option(None, _integer(1), _COUNT, "Run only the first so many configs.")
    detach: bool = _option(False, _switch, _SWITCH, "Go on after the kernel ends.")
    base_seed: int | None = _option(
        None,
        _integer(0),
        "a whole number from 0",
        "Each job's seed derives from it and the config.",
    )
    env: Option[Mapping[str, str | float | os.PathLike[str]] | None, dict[str, str] | None] = (
        _option(
            None,
            _env,
            "a dict of variable names and text",
            "Extra environment variables for the jobs.",
        )
    )
    cluster: Any = _option(
        None, lambda client: client, "a dask.distributed.Client", "Run on its workers instead."
    )


@dataclasses.dataclass
class LaunchSpec(RunOptions):
    """How one launch wants its jobs run."""

    payload: str = ""  # the name of the folder that holds its code and data
    base_seed: int = 0
    cluster: bool = False
    study: bool = False
    takes_config: str = ""  # the parameter that may take each config whole
    variable: str = ""  # that the magic put the sweep in; empty for a function
    save: list[str] = dataclasses.field(
        default_factory=list
    )  # variables to keep whatever their size
    label_keys: list[str] = dataclasses.field(
        default_factory=list
    )  # that do not enter a job's seed
    seed_keys: list[str] = dataclasses.field(default_factory=list)  # that only number replicates
    direction: str = ""  # "min" or "max", if there is one objective
    metric: str = ""  # that objective, or what a study prunes by
    search: str = ""  # a digest of its space, if the supervisor chooses the configs
    record: list[Any] | None = None  # a study's best before this launch: value, and words for it
    card_slots: dict[str, int] = dataclasses.field(default_factory=dict)  # by key; 0 is off

    @property
    def is_open(self) -> bool:
        """Whether its configs are chosen as it runs."""
        return bool(self.study or self.search)

    @property
    def objective(self) -> str:
        """The metric that the user named with `minimize` or `maximize`."""
        return "" if self.study else self.metric

    @property
    def spell(self) -> Spelling:
        """Names an option as the launch did."""
        return spelling(self.variable)


CONFIGURABLE = tuple(ConfigurableOptions.__dataclass_fields__)
FIELDS = {field.name: field for field in dataclasses.fields(Options)}


def check(given: Mapping[str, Any], spell: Spelling = keyword) -> Options:
    checked = {}
    for name, value in given.items():
        if name not in FIELDS:
            hint = suggestion(name, FIELDS) or f" The options are {', '.join(FIELDS)}."
            raise UsageTypeError(f"There is no option {name!r}.{hint}")
        if value is not None or FIELDS[name].default is not None:
            try:
                checked[name] = FIELDS[name].metadata["check"](value)
            except (TypeError, ValueError, AttributeError, KeyError):
                takes = FIELDS[name].metadata["takes"]
                problem = f"{spell(name)} must be {takes}, not {value!r:.80}."
                raise UsageValueError(problem) from None
    for name in (name for name in VISIBLE_DEVICES if name in checked.get("env", {})):
        raise UsageValueError(
            f"{spell('env')} cannot set {name}, which is each job's own. Use {spell('gpu_ids')}."
        )
    if "minimize" in checked and "maximize" in checked:
        raise UsageValueError(f"Give {spell('minimize')} or {spell('maximize')}, not both.")
    if checked.get("stop_early") and not checked.keys() & {"minimize", "maximize"}:
        raise UsageValueError(
            f"{spell('stop_early')} needs a metric to go by, as in {spell('minimize', 'val_loss')}."
        )
    if "rerun" in checked and ("name" not in checked or checked.get("if_changed") == "rerun"):
        raise UsageValueError(
            f"{spell('rerun')} runs a part of a stored sweep again. Give that sweep's {spell('name')}, "
            f"and leave out {spell('if_changed', 'rerun')}, which is for all of it."
        )
    if "grace" in checked and not checked.get("stop_early"):
        raise UsageValueError(f"{spell('grace')} does nothing without {spell('stop_early')}.")
    return Options(**checked)


def takes(
    arguments: Callable[P, ConfigurableOptions],
) -> Callable[[Callable[..., Result]], Callable[P, Result]]:
    """Show editors, type checkers and Shift-Tab the options behind a function's `**options`.

    `arguments` is a dataclass that inherits the options, and adds the function's own parameters.
    Rejected: `Unpack` of a `TypedDict`, which would have to list every option a second time.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        fields = [each for each in FIELDS.values() if hasattr(arguments, each.name)]
        options = [
            inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default)
            for each in fields
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *options])
        lines = [f"{f.name}: {f.metadata['takes']}\n    {f.metadata['does']}" for f in fields]
        heading = [inspect.getdoc(function) or "", "", "Options", "-------"]
        function.__doc__ = "\n".join([*heading, *lines])
        return function

    return decorate
