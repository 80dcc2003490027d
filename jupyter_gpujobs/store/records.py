"""The values that every layer shares. docs/store.md gives their form on disk."""

import enum
import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .options import LaunchSpec

FORMAT = 1
# Of what running processes exchange: commands, leases and a cluster's messages. Raise it when any of
# those changes. Processes that differ in it refuse to work together.
PROTOCOL = 2
MAX_JOBS = 100_000
_MOST_ECHOES = 100

# In a stored config: the object that it was given as, for a function that takes the whole of it.
WHOLE = "(whole)"
CONFIG_NAMES = frozenset({"config", "cfg", "args", "params", "hparams"})

AnyDict = dict[str, Any]
_Dataclass = TypeVar("_Dataclass")


def resume_advice(variable: str) -> str:
    return (
        f"Call {variable or 'sweep'}.retry_failed(), or launch again with this sweep's name, to run "
        "the rest."
    )


def from_record(cls: type[_Dataclass], record: AnyDict) -> _Dataclass:
    """Build a dataclass from the fields that it has. Others may come from a later release."""
    known = cls.__dataclass_fields__  # type: ignore[attr-defined]
    return cls(**{name: value for name, value in record.items() if name in known})


def leaves(config: AnyDict) -> AnyDict:
    """A stored config's values, with dotted keys for nested ones and text for other objects."""
    found: AnyDict = {}
    for key, entry in config.items():
        if isinstance(entry, dict) and entry.get("fields"):
            found |= {f"{key}.{name}": value for name, value in entry["fields"].items()}
        else:
            found[key] = entry["text"] if isinstance(entry, dict) else entry
    return found


class Status(str, enum.Enum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    PRUNED = "pruned"
    INTERRUPTED = "interrupted"

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def words(self) -> str:
        return self.value.replace("_", " ")


UNFINISHED = (Status.QUEUED, Status.RUNNING)
FAILURES = (Status.FAILED, Status.TIMED_OUT)
RETRYABLE = (*FAILURES, Status.INTERRUPTED)


@dataclass(frozen=True)
class Device:
    id: int | None  # as in `gpu_ids`; None for the CPU
    key: str  # the UUID where it is known: what leases and the journal go by
    entry: str  # what stands for it in a job's CUDA_VISIBLE_DEVICES, or AMD's like of it
    name: str
    memory: int | None = None
    exclusive: bool = False
    detected: bool = True
    bus_order: bool = False  # `entry` counts in PCI bus order, whatever the kernel's setting
    host: str = ""  # on a cluster
    vendor: str = "nvidia"  # a key of `VENDORS`

    @property
    def is_gpu(self) -> bool:
        return self.id is not None

    @property
    def label(self) -> str:
        label = f"GPU {self.id}" if self.is_gpu else "CPU"
        return f"{self.host} {label}".strip()


def gpu_ids(devices: Iterable[Device]) -> list[int]:
    return [device.id for device in devices if device.id is not None]


@dataclass(slots=True, eq=False)
class JobState:
    number: int  # names the job in the journal and on disk; stays when a resume reorders the jobs
    key: str  # digest of the canonical config
    occurrence: int
    config: AnyDict  # numbers and short text as they are; other values as {"text": ..., ...}
    whole: AnyDict | None = None
    index: int = 0
    status: Status = Status.QUEUED
    reason: str = ""
    devices: tuple[str, ...] = ()
    attempts: int = 0
    code_version: int | None = None  # of its latest attempt, counted from 1
    retries_used: int = 0
    alone: bool = False  # ran out of memory beside others
    is_spared: bool = False  # the user has retried it after it was stopped early
    failed_on: tuple[str, ...] = ()  # devices
    peak_gpu_memory: int | None = None
    unused_card: bool = False  # it was given one, and was seen not to use it
    cancelling: bool = False  # its processes are being stopped
    seed: int | None = None
    started: float | None = None
    duration: float | None = None
    progress: float | None = None
    metrics: AnyDict | None = None
    sources: AnyDict | None = None  # of the metrics that it did not report
    summary: AnyDict | None = None  # the result's scalars
    digest: str = ""  # of its result and curves
    variable_bytes: int | None = None  # what it took of the sweep's total

    def end_time(self) -> float:
        return (self.started or 0) + (self.duration or 0)

    def seed_from(self, spec: LaunchSpec) -> int:
        """The config's own `seed`, or that of its config object, or else one derived from it."""
        values = leaves(self.config)
        inner = [v for k, v in values.items() if k.endswith(".seed") and self._is_own_seed(k)]
        chosen = values.get("seed", inner[0] if len(inner) == 1 else None)
        if type(chosen) is int:
            return chosen
        key = self._key_without(spec.label_keys) if spec.label_keys else self.key
        digest = hashlib.sha256(f"{spec.base_seed} {key} {self.occurrence}".encode()).digest()
        return int.from_bytes(digest[:4], "big") >> 1

    def _key_without(self, keys: list[str]) -> str:
        """A text that is equal for configs that differ only in those keys."""
        values = leaves(self.config)
        for key, entry in self.config.items():
            exact = entry.get("exact", {}) if isinstance(entry, dict) else {}
            values |= {f"{key}.{name}".rstrip("."): digest for name, (digest, _) in exact.items()}
        inside = tuple(f"{key}." for key in keys)
        return ascii(
            sorted(each for each in values.items() if not f"{each[0]}.".startswith(inside))
        )

    def _is_own_seed(self, key: str) -> bool:
        """Whether it is the config's, and not, say, a data set's."""
        holder = key.removesuffix(".seed")
        is_lone = len(self.config) == 1 and holder in self.config
        if isinstance(entry := self.config.get(holder), dict) and "awaits" in entry:
            return False  # it is another job's
        return is_lone or holder.lower() in CONFIG_NAMES

    def next_attempt(self, spec: LaunchSpec, at_once: int = 1) -> "Attempt":
        # The copies for `job.config` stay out, since an attempt may have to fit on a command line.
        config = {
            k: v | dict.fromkeys(("kept", "fields", "exact")) if isinstance(v, dict) else v
            for k, v in self.stored_config().items()
        }
        numbers = (self.number, self.index, self.attempts + 1, self.seed_from(spec))
        how = (self.alone, spec.timeout, spec.study, at_once)
        echoes = dict(itertools.islice(leaves(self.config).items(), _MOST_ECHOES))
        more: AnyDict = {"leaves": echoes, "save": spec.save, "occurrence": self.occurrence}
        more["objective"] = spec.objective
        return Attempt(
            *numbers, config, *how, auto_metrics=spec.auto_metrics, variable=spec.variable, **more
        )

    def stored_config(self) -> AnyDict:
        return self.config | {WHOLE: self.whole} if self.whole else self.config

    def shown_config(self) -> AnyDict:
        """The config with text in place of anything that would need unpickling, and its leaves."""
        texts = {k: v["text"] if isinstance(v, dict) else v for k, v in self.config.items()}
        return texts | leaves(self.config)


@dataclass(frozen=True)
class Attempt:
    """One run of a job: all that its process needs to know beyond the payload."""

    number: int
    index: int
    attempt: int  # counts from 1
    seed: int
    config: AnyDict
    alone: bool = False
    timeout: float | None = None
    prunable: bool = False
    at_once: int = 1  # the most jobs that the sweep has had to run, whatever the slots
    gpu_ids: list[int] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    avoid: list[str] = field(default_factory=list)  # as in a `SlotRequest` for cards
    barred: dict[str, str] = field(default_factory=dict)
    auto_metrics: bool = True
    reuse: bool = False  # its process may go on to another job
    leaves: AnyDict = field(default_factory=dict)  # config values that a result may merely repeat
    save: list[str] = field(default_factory=list)  # the variables to keep whatever their size
    occurrence: int = 0  # how many equal configs come before its own
    room: int = 0  # bytes for its other variables
    variable: str = ""  # as in its `LaunchSpec`
    version: int = 0  # of the code
    files: str = ""  # how it is kept apart from jobs that use the same paths: `OWN` or `TURNS`
    is_remote: bool = False
    objective: str = ""  # which is taken from its output even if it reports other metrics

    @property
    def emits(self) -> bool:
        """Whether any metric is taken from what it prints or logs."""
        return bool(self.auto_metrics or self.objective)


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended. `queued` means that it was lost through no fault of the job."""

    status: str
    reason: str = ""
    duration: float | None = None
    progress: float | None = None
    metrics: AnyDict | None = None
    summary: AnyDict | None = None
    out_of_memory: bool = False
    maybe_memory: bool = False  # an error that often, but not always, means that
    device_error: bool = False  # one that blames the card
    wrong_model: bool = False  # the code was not built for a card of that age
    card_is_down: bool = False  # by its driver's account
    cuda: str = ""  # what the job itself knew of its use of CUDA: see worker/cards.py
    unused_card: bool = False
    neighbour: int = 0  # bytes that others than our jobs held on its fullest card
    kernel_holds: int = 0  # how many of those
    peak_gpu_memory: int | None = None
    shared: bool = False  # another job was on one of its cards at some point
    notices: list[str] | None = None
    see_diagnostics: bool = False  # the sweep's diagnostic log may explain it
    sources: AnyDict | None = None
    digest: str = ""
    unredirected: str = ""  # a common path that it used in a way that makes jobs take turns
    imported: list[str] | None = None  # installed packages
    variable_bytes: int | None = None
