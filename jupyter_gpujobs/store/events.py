"""The journal's records. Each class's `kind` is the `event` field of its lines."""

import os
import time
from dataclasses import dataclass, field
from typing import Any, ClassVar

from .options import LaunchSpec
from .records import FORMAT, PROTOCOL, AnyDict, Device, Outcome, from_record


def _now() -> Any:
    return field(default_factory=time.time)


class Event:
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.kind = kind or cls.__name__.lower()

    def to_record(self) -> AnyDict:
        return {"event": self.kind, **vars(self)}


@dataclass(kw_only=True)
class Header(Event, kind="sweep"):
    """The first line. Readers tell sweeps apart by its first bytes, so `id` must come early."""

    format: int = FORMAT
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    name: str
    named: bool  # by the user
    time: float = _now()


@dataclass
class Rename(Event):
    name: str


@dataclass
class Launch(Event):
    title: str
    plan: LaunchSpec  # under the name that it has on disk
    fingerprint: dict[str, str]
    expected: int  # the trials that a study will add
    notices: list[str] = field(default_factory=list)
    time: float = _now()
    outdated: list[int] = field(default_factory=list)  # versions whose data or packages differ


@dataclass
class Add(Event):
    jobs: list[tuple[str, AnyDict]]  # the key and stored config of each
    fingerprint: dict[str, str]  # of the code inside those configs
    trials: int = 0  # how many of them a study expected
    notices: list[str] = field(default_factory=list)
    id: str = field(default_factory=lambda: os.urandom(6).hex())  # so that it is applied only once
    occurrences: list[int] | None = None  # if given, the jobs that are there already are left out


@dataclass
class Expect(Event):
    count: int


@dataclass
class Devices(Event):
    devices: list[Device]
    slots: dict[str, int]


@dataclass
class Configure(Event):
    changes: AnyDict  # to the launch's spec
    now: bool = False  # jobs on a card that was given up are queued again


@dataclass
class SetAside(Event, kind="aside"):
    cards: dict[str, str]  # all that are set aside by now, and why


@dataclass
class ClusterUsage(Event, kind="usage"):
    usage: dict[str, AnyDict]


@dataclass
class Owner(Event):
    host: str
    socket: str
    time: float = _now()
    protocol: int = PROTOCOL


@dataclass
class SupervisorStart(Event, kind="supervisor"):
    pid: int


@dataclass
class Client(Event):
    process: list[Any]  # the pid and start time of a kernel that keeps the sweep alive
    holds: dict[str, int | None] = field(default_factory=dict)  # its cards, and its bytes if known


@dataclass
class AttemptStart(Event, kind="start"):
    job: int
    devices: list[str]
    seed: int
    time: float = _now()


@dataclass
class AttemptEnd(Event, kind="end"):
    job: int
    status: str  # "queued" if another attempt will follow
    time: float | None = _now()
    reason: str = ""
    duration: float | None = None
    progress: float | None = None
    metrics: AnyDict | None = None
    summary: AnyDict | None = None
    notices: list[str] | None = None
    sources: AnyDict | None = None
    digest: str = ""
    peak_gpu_memory: int | None = None
    unused_card: bool = False
    variable_bytes: int | None = None  # what it took of the sweep's total
    moved: bool = False  # its cards are blamed, and the next attempt is on others
    retry: int = 0  # how many of `retries` that next attempt uses
    alone: bool = False  # it must have its cards to itself

    @classmethod
    def of(cls, job: int, outcome: Outcome) -> "AttemptEnd":
        return from_record(cls, vars(outcome) | {"job": job})

    def to_record(self) -> AnyDict:
        return {k: v for k, v in super().to_record().items() if v not in (None, "", {}, [])}


@dataclass
class Cancel(Event):
    jobs: list[int] | None = None  # None for all
    reason: str = "Cancelled."
    running: bool = True  # those that have started stop too
    time: float | None = _now()


@dataclass
class Retry(Event):
    jobs: list[int]


@dataclass
class Reset(Event):
    jobs: list[int]  # which are as if they had never run


@dataclass
class Prune(Event):
    jobs: list[int]


@dataclass
class Pause(Event):
    paused: bool


@dataclass
class Detach(Event):
    pass


@dataclass
class Waiting(Event):
    reason: str
    behind: AnyDict | None  # the name and folder of the sweep in the way


@dataclass
class Interrupt(Event):
    reason: str


_BY_KIND = {cls.kind: cls for cls in Event.__subclasses__()}


def parse(record: AnyDict) -> Event | None:
    """The event in a line of the journal, or None if this release does not know its kind."""
    if (cls := _BY_KIND.get(record["event"])) is Launch:
        record["plan"] = from_record(LaunchSpec, record["plan"])
    elif cls is Devices:
        record["devices"] = [from_record(Device, each) for each in record["devices"]]
    elif cls is Add:
        record.setdefault("id", "")
    elif cls is Owner:
        record.setdefault("protocol", 1)
    record.setdefault("time", None)  # or it would be the time of reading
    return from_record(cls, record) if cls else None
