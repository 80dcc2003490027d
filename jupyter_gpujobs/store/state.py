"""The reducer that turns the journal's records into a sweep's state, for writers and readers alike."""

from collections import Counter, deque
from dataclasses import replace

from . import events, versions
from .options import LaunchSpec
from .records import (
    FAILURES,
    RETRYABLE,
    UNFINISHED,
    WHOLE,
    AnyDict,
    Device,
    JobState,
    Status,
    from_record,
)


class SweepState:
    def __init__(self) -> None:
        self.name = ""
        self.named = False  # the user chose the name
        self.title = ""  # the function's name
        self.created = 0.0
        self.started = 0.0
        self.last_event = 0.0
        self.idle = 0.0  # seconds since `started` in which it had no supervisor
        self.was_interrupted = False  # since `started`, even if its jobs have been retried since
        self.spec = LaunchSpec()
        self.fingerprint: versions.Fingerprint = {}  # of the latest launch's code
        self.code_versions: list[versions.Fingerprint] = []  # every one so far
        self.code_version = 0  # the latest launch's, counted from 1
        self.payloads: dict[int, str] = {}  # by code version, that of its latest launch
        self.notices: dict[str, None] = {}  # the latest launch's, in order
        self.devices: dict[str, Device] = {}  # every one ever used, by key
        self.slots: dict[str, int] = {}  # the devices in use now, and how many jobs each takes
        self.usage: dict[str, AnyDict] = {}  # the cluster's last NVML figures
        self.owner: events.Owner | None = None
        self.supervisor = 0  # its pid, once it has started
        self.clients: list[list[int]] = []  # pid and start time of the kernels that keep it alive
        self.kernels: dict[int, dict[str, int | None]] = {}  # by pid, what each holds on the cards
        self.aside: dict[str, str] = {}  # the cards that are set aside, and why
        self.stored: list[JobState] = []  # by number, including those that a resume left out
        self.jobs: list[JobState] = []  # the latest launch's, in config order
        self.running: dict[JobState, None] = {}
        self.queue: deque[JobState] = deque()  # may hold jobs that are no longer queued
        self.counts: Counter[Status] = Counter()
        self.expected = 0  # the jobs of a study or search that are still to be added
        self.kept = 0
        self.variable_bytes = 0  # that the jobs of every launch have taken of the total
        self.paused = False
        self.detached = False
        self.waiting = ""  # why no job can start, unless it is only that our own fill the slots
        self.behind: AnyDict | None = None  # name and folder of the sweep that this one waits for
        self.version = 0  # grows with every record
        self._keeps_stopped = False  # a resume does not run again what was stopped early
        self._added: set[str] = set()
        self._by_config: dict[tuple[str, int], JobState] = {}
        self._occurrences: Counter[str] = Counter()

    @property
    def unfinished(self) -> int:
        return self.counts[Status.QUEUED] + self.counts[Status.RUNNING] + self.expected

    @property
    def failures(self) -> int:
        return sum(self.counts[status] for status in FAILURES)

    @property
    def can_go_on(self) -> bool:
        """Whether some job has yet to run, or can be retried."""
        return bool(self.unfinished) or any(self.counts[s] for s in (*RETRYABLE, Status.CANCELLED))

    @property
    def total_slots(self) -> int:
        on_cpu = not all(self.devices[key].is_gpu for key in self.slots)
        return sum(self.slots.values()) // (1 if on_cpu else self.spec.gpus_per_job)

    def left_out(self) -> int:
        """How many finished jobs are stored, but are not among the latest launch's."""
        if len(self.stored) == len(self.jobs):
            return 0
        return sum(job.status is Status.DONE for job in self.stored) - self.counts[Status.DONE]

    def find(self, key: str, occurrence: int) -> JobState | None:
        return self._by_config.get((key, occurrence))

    def unapplied(self, event: events.Event) -> events.Event | None:
        """What is left to do of a command that may have been given before."""
        if not isinstance(event, events.Add):
            return event
        if event.occurrences is not None:
            pairs = zip(event.jobs, event.occurrences, strict=True)
            jobs = [job for job, nth in pairs if nth >= self._occurrences[job[0]]]
            event = replace(event, jobs=jobs, occurrences=None)
        return None if event.id in self._added else event

    def apply(self, event: events.Event) -> None:
        self.version += 1
        before = self.last_event
        self.last_event = getattr(event, "time", None) or self.last_event
        match event:
            case events.AttemptStart():
                self._start(self.stored[event.job], event)
            case events.AttemptEnd():
                self._end(self.stored[event.job], event)
            case events.Header():
                self.name, self.named, self.created = event.name, event.named, event.time
            case events.Rename():
                self.name = event.name
            case events.Launch():
                self._launch(event)
            case events.Add():
                self._add(event)
            case events.Expect():
                self.expected = event.count
            case events.Devices():
                self.devices |= {device.key: device for device in event.devices}
                self.slots = event.slots
            case events.Configure():
                self.spec = from_record(LaunchSpec, vars(self.spec) | event.changes)
            case events.SupervisorStart():
                self.supervisor = event.pid
            case events.SetAside():
                self.aside = event.cards
            case events.ClusterUsage():
                self.usage = event.usage
            case events.Owner():
                self.owner, self.clients, self.waiting, self.behind = event, [], "", None
                self.paused, self.kernels, self.aside, self.supervisor = False, {}, {}, 0
                self.idle += max(0, self.last_event - before)
            case events.Client():
                self.clients += [] if event.process in self.clients else [event.process]
                self.kernels[event.process[0]] = event.holds
            case events.Cancel():
                self._cancel(event)
            case events.Retry():
                for job in (self.stored[number] for number in event.jobs):
                    if job.status not in (*UNFINISHED, Status.DONE):
                        job.is_spared |= job.status is Status.PRUNED
                        self._enqueue(job)
            case events.Reset():
                for job in (self.stored[number] for number in event.jobs):
                    self._reset(job)
            case events.Pause():
                self.paused = event.paused
            case events.Detach():
                self.detached = True
            case events.Waiting():
                self.waiting, self.behind = event.reason, event.behind
            case events.Interrupt():
                self.was_interrupted |= self.expected > 0
                self.expected, self.paused = 0, False
                for job in self.jobs:
                    if job.status in UNFINISHED:
                        self._set(job, Status.INTERRUPTED, event.reason)

    def _set(self, job: JobState, status: Status, reason: str = "") -> None:
        if job.index < len(self.jobs) and self.jobs[job.index] is job:
            self.counts[job.status] -= 1
            self.counts[status] += 1
        job.status, job.reason, job.cancelling = status, reason, False
        self.was_interrupted |= status is Status.INTERRUPTED
        if status is Status.RUNNING:
            self.running[job] = None
        else:
            self.running.pop(job, None)

    def _enqueue(self, job: JobState) -> None:
        self._set(job, Status.QUEUED)
        job.retries_used, job.alone, job.devices = 0, False, ()
        job.duration = job.progress = job.metrics = job.summary = None
        self.queue.append(job)

    def _reset(self, job: JobState) -> None:
        self._enqueue(job)
        self._set(job, Status.CANCELLED, "Its result was set aside.")
        job.attempts, job.code_version, job.started, job.is_spared = 0, None, None, False

    def _launch(self, event: events.Launch) -> None:
        before, now = self.spec, event.plan
        rules, version = (
            {(s.metric, s.direction, s.grace) for s in (before, now)},
            self.code_version,
        )
        self.title, self.started, self.spec = event.title, event.time, event.plan
        self.notices = dict.fromkeys(event.notices)
        self._find_version(
            versions.with_seed(event.fingerprint, event.plan.base_seed), event.outdated
        )
        self._keeps_stopped = now.stop_early and len(rules) == 1 and version == self.code_version
        self.payloads[self.code_version], self.idle = event.plan.payload, 0.0
        self.was_interrupted = False
        self.paused, self.detached, self.kept, self.expected = False, False, 0, event.expected
        if self.spec.study:
            self.kept = self.counts[Status.DONE]
        else:  # a new list, so that handles from the earlier launch keep their order
            self.jobs, self.counts, self._occurrences = [], Counter(), Counter()
            self.queue.clear()

    def version_of(self, launched: versions.Fingerprint, outdated: list[int]) -> int:
        known = enumerate(self.code_versions, 1)
        same = [
            n for n, each in known if not (n in outdated or versions.differences(each, launched))
        ]
        return same[-1] if same else len(self.code_versions) + 1

    def _find_version(self, launched: versions.Fingerprint, outdated: list[int]) -> None:
        known, self.code_version = self.code_versions, self.version_of(launched, outdated)
        known += [{}] * (self.code_version > len(known))
        self.fingerprint = known[self.code_version - 1]
        self.fingerprint |= launched

    def _add(self, event: events.Add) -> None:
        self._added.add(event.id)
        self.fingerprint |= event.fingerprint | self.fingerprint
        self.notices |= dict.fromkeys(event.notices)
        self.expected = max(0, self.expected - event.trials)
        for key, config in event.jobs:
            occurrence = self._occurrences[key]
            self._occurrences[key] += 1
            job = self._by_config.get((key, occurrence))
            if job is None:
                job = JobState(len(self.stored), key, occurrence, config)
                self._by_config[key, occurrence] = job
                self.stored.append(job)
            job.whole = config.get(WHOLE)
            job.config = {k: v for k, v in config.items() if k != WHOLE} if job.whole else config
            job.index = len(self.jobs)
            self.jobs.append(job)
            self.counts[job.status] += 1
            if job.status is Status.DONE:
                self.kept += 1
            elif not (job.status is Status.PRUNED and self._keeps_stopped):
                self._enqueue(job)

    def _start(self, job: JobState, event: events.AttemptStart) -> None:
        self._set(job, Status.RUNNING)
        job.attempts += 1
        job.code_version = self.code_version
        job.peak_gpu_memory = None
        job.devices, job.seed, job.started = tuple(event.devices), event.seed, event.time
        job.duration = job.progress = job.metrics = None

    def _end(self, job: JobState, event: events.AttemptEnd) -> None:
        self._set(job, Status(event.status), event.reason)
        job.duration, job.progress = event.duration, event.progress
        job.metrics, job.summary = event.metrics, event.summary
        job.sources, job.digest = event.sources, event.digest
        job.peak_gpu_memory, job.unused_card = event.peak_gpu_memory, event.unused_card
        self.variable_bytes += (event.variable_bytes or 0) - (job.variable_bytes or 0)
        job.variable_bytes = event.variable_bytes
        if job.status in FAILURES or event.retry or event.moved:
            job.failed_on += job.devices
        self.notices |= dict.fromkeys(event.notices or ())
        if job.status is Status.QUEUED:
            job.retries_used += event.retry
            job.alone |= event.alone
            job.devices = ()
            self.queue.appendleft(job)

    def _cancel(self, event: events.Cancel) -> None:
        """Cancel the queued jobs. A running one ends only when its processes are gone."""
        for job in self.jobs if event.jobs is None else [self.stored[n] for n in event.jobs]:
            if job.status is Status.RUNNING:
                job.cancelling |= event.running
            elif job.status is Status.QUEUED:
                self._set(job, Status.CANCELLED, event.reason)
        if event.jobs is None:
            self.expected = 0
