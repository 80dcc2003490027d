"""What the journal means: one reducer, used by the supervisor and by every reader."""

from collections import Counter, deque

from .records import FAILURES, RETRYABLE, UNFINISHED, Device, JobState, Plan, Record, Status

_STATUSES = {status.value: status for status in Status}


class SweepState:
    def __init__(self) -> None:
        self.name = ""
        self.named = False  # the user chose the name
        self.title = ""  # the function's name
        self.created = 0.0
        self.started = 0.0
        self.last_event = 0.0
        self.plan = Plan(payload="", base_seed=0)
        self.fingerprint: dict[str, str] = {}
        self.devices: dict[str, Device] = {}  # every one ever used, by key
        self.slots: dict[str, int] = {}  # the devices in use now, and how many jobs each takes
        self.usage: dict[str, Record] = {}  # the cluster's last NVML figures
        self.owner: Record = {}
        self.clients: list[list[int]] = []  # pid and start time of the kernels that keep it alive
        self.stored: list[JobState] = []  # by number, including those that a resume left out
        self.jobs: list[JobState] = []  # the latest launch's, in config order
        self.queue: deque[JobState] = deque()  # may hold jobs that are no longer queued
        self.counts: Counter[Status] = Counter()
        self.expected = 0  # a study's jobs that are still to be added
        self.kept = 0
        self.paused = False
        self.detached = False
        self.waiting = ""  # why no job can start, unless it is only that our own fill the slots
        self.behind: Record | None = None  # name and folder of the sweep that this one waits for
        self.version = 0  # grows with every record
        self._by_config: dict[tuple[str, int], JobState] = {}
        self._occurrences: Counter[str] = Counter()

    @property
    def unfinished(self) -> int:
        return self.counts[Status.QUEUED] + self.counts[Status.RUNNING] + self.expected

    @property
    def failures(self) -> int:
        return sum(self.counts[status] for status in FAILURES)

    @property
    def needs_payload(self) -> bool:
        return bool(self.unfinished) or any(self.counts[status] for status in RETRYABLE)

    @property
    def total_slots(self) -> int:
        on_cpu = any(self.devices[key].id is None for key in self.slots)
        return sum(self.slots.values()) // (1 if on_cpu else self.plan.gpus_per_job)

    def find(self, key: str, occurrence: int) -> JobState | None:
        return self._by_config.get((key, occurrence))

    def apply(self, record: Record) -> None:
        self.version += 1
        self.last_event = record.get("time", self.last_event)
        getattr(self, f"_on_{record['event']}")(record)

    def _set(self, job: JobState, status: Status, reason: str = "") -> None:
        if job.index < len(self.jobs) and self.jobs[job.index] is job:
            self.counts[job.status] -= 1
            self.counts[status] += 1
        job.status, job.reason, job.cancelling = status, reason, False

    def _enqueue(self, job: JobState) -> None:
        self._set(job, Status.QUEUED)
        job.retries_used, job.alone, job.devices = 0, False, ()
        job.duration = job.progress = job.metrics = None
        self.queue.append(job)

    def _chosen(self, record: Record) -> list[JobState]:
        numbers = record.get("jobs")
        return self.jobs if numbers is None else [self.stored[number] for number in numbers]

    def _on_sweep(self, record: Record) -> None:
        self.name, self.named, self.created = record["name"], record["named"], record["time"]

    def _on_rename(self, record: Record) -> None:
        self.name = record["name"]

    def _on_launch(self, record: Record) -> None:
        self.title, self.started, self.plan = (
            record["title"],
            record["time"],
            Plan(**record["plan"]),
        )
        self.fingerprint |= record["fingerprint"]
        self.paused, self.detached, self.kept = False, False, 0
        self.expected = record["expected"]
        if self.plan.study:
            self.kept = self.counts[Status.DONE]
        else:  # a new list, so that handles from the earlier launch keep their order
            self.jobs, self.counts, self._occurrences = [], Counter(), Counter()
            self.queue.clear()

    def _on_devices(self, record: Record) -> None:
        self.devices |= {device["key"]: Device(**device) for device in record["devices"]}
        self.slots = record["slots"]

    def _on_usage(self, record: Record) -> None:
        self.usage = record["usage"]

    def _on_owner(self, record: Record) -> None:
        self.owner, self.clients, self.waiting, self.behind = record, [], "", None
        self.paused = False

    def _on_client(self, record: Record) -> None:
        if record["process"] not in self.clients:
            self.clients.append(record["process"])

    def _on_add(self, record: Record) -> None:
        self.fingerprint = record["fingerprint"] | self.fingerprint
        self.expected = max(0, self.expected - record.get("trials", 0))
        for key, config in record["jobs"]:
            occurrence = self._occurrences[key]
            self._occurrences[key] += 1
            job = self._by_config.get((key, occurrence))
            if job is None:
                job = JobState(len(self.stored), key, occurrence, config)
                self._by_config[key, occurrence] = job
                self.stored.append(job)
            job.config, job.index = config, len(self.jobs)
            self.jobs.append(job)
            self.counts[job.status] += 1
            if job.status is Status.DONE:
                self.kept += 1
            else:
                self._enqueue(job)

    def _on_start(self, record: Record) -> None:
        job = self.stored[record["job"]]
        self._set(job, Status.RUNNING)
        job.attempts += 1
        job.devices, job.seed, job.started = (
            tuple(record["devices"]),
            record["seed"],
            record["time"],
        )
        job.duration = job.progress = job.metrics = None

    def _on_end(self, record: Record) -> None:
        job = self.stored[record["job"]]
        self._set(job, _STATUSES[record["status"]], record.get("reason", ""))
        job.duration, job.progress = record.get("duration"), record.get("progress")
        job.metrics, job.summary = record.get("metrics"), record.get("summary")
        if job.status is Status.QUEUED:
            job.retries_used += record.get("retry", 0)
            job.alone |= record.get("alone", False)
            job.devices = ()
            self.queue.appendleft(job)

    def _on_cancel(self, record: Record) -> None:
        """Running jobs are not cancelled until their processes are gone: `end` says so."""
        for job in self._chosen(record):
            if job.status is Status.RUNNING:
                job.cancelling |= record["running"]
            elif job.status is Status.QUEUED:
                self._set(job, Status.CANCELLED, record["reason"])
        if record.get("jobs") is None:
            self.expected = 0

    def _on_prune(self, record: Record) -> None:
        """Only a request; `end` says what came of it."""

    def _on_retry(self, record: Record) -> None:
        for job in self._chosen(record):
            if job.status not in (*UNFINISHED, Status.DONE):
                self._enqueue(job)

    def _on_expect(self, record: Record) -> None:
        self.expected = record["count"]

    def _on_pause(self, record: Record) -> None:
        self.paused = record["paused"]

    def _on_detach(self, record: Record) -> None:
        self.detached = True

    def _on_waiting(self, record: Record) -> None:
        self.waiting, self.behind = record["reason"], record["behind"]

    def _on_interrupt(self, record: Record) -> None:
        self.expected, self.paused = 0, False
        for job in self.jobs:
            if job.status in UNFINISHED:
                self._set(job, Status.INTERRUPTED, record["reason"])
