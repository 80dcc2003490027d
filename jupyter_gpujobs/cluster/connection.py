"""The supervisor's own Dask client, which keeps a link to an agent on each worker.

It runs on a thread, and copies files itself. All else is posted to the supervisor's own thread.
"""

import asyncio
import contextlib
import json
import logging
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import Any

from ..shipping.manifest import Manifest
from ..store.diagnostics import log_diagnostic
from ..store.layout import SweepPaths, explain_write_error
from ..store.options import LaunchSpec
from ..store.records import PROTOCOL, AnyDict, Attempt, Outcome, Status
from . import relay, transfer
from .transfer import frame

Post = Callable[["AgentLink | None", AnyDict], None]
_LOOK_EVERY = 0.5  # seconds between looks at the list of workers
_CONNECT_TIMEOUT = 10
# Text for `eval`, since a pickled function needs our package there, or else the same Python.
_PROBE = """[
    __import__("socket").gethostname(),
    ".".join(__import__("platform").python_version_tuple()[:2]),
    bool(__import__("importlib.util").util.find_spec("jupyter_gpujobs")),
    [d.version for d in __import__("importlib.metadata").metadata.distributions(name="jupyter_gpujobs")],
]"""
_PROTOCOL_PROBE = 'vars(__import__("jupyter_gpujobs.store.records").store.records).get("PROTOCOL")'


class _LinkClosed(Exception):
    """A link has ended. The text, if any, says what is wrong with its worker."""


class ClusterConnection:
    def __init__(self, paths: SweepPaths, name: str, spec: LaunchSpec, post: Post) -> None:
        self.paths, self.payload, self.post = paths, paths.payload(spec.payload), post
        self.manifest = manifest = Manifest.read(self.payload)
        self.versions = [each.version for each in metadata.distributions(name="jupyter_gpujobs")]
        self.agent_options = {
            "name": name,
            "spec": vars(spec),
            "packages": sorted({module.partition(".")[0] for module in manifest.imports}),
            "search_path": manifest.env.get("PYTHONPATH", ""),
        }
        self._cluster = json.loads(self.payload.cluster.read_bytes())
        self._events = asyncio.new_event_loop()
        self._task = self._events.create_task(self._serve())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """Run the function on the client's thread, the only one that may use an `AgentLink`."""
        self._events.call_soon_threadsafe(function, *arguments)

    def close(self) -> None:
        """Close the client, which makes the agents end."""
        self.call(self._task.cancel)
        self._thread.join(1)

    def _run(self) -> None:
        logging.disable()  # Dask logs every lost connection, which would bury our own diagnostics
        warnings.simplefilter("ignore")
        try:
            self._events.run_until_complete(self._serve_until_closed())
        except Exception as error:
            problem = f"{self._cluster['address']} ({str(error) or type(error).__name__})"
            self.post(None, {"kind": "unreachable", "problem": problem})

    async def _serve_until_closed(self) -> None:
        with contextlib.suppress(asyncio.CancelledError):
            await self._task

    async def _serve(self) -> None:
        import distributed

        self.client = await distributed.Client(
            self._cluster["address"],
            security=distributed.Security(**self._cluster["security"]),
            timeout=_CONNECT_TIMEOUT,
            asynchronous=True,
            set_as_default=False,
            direct_to_workers=False,
            name="gpujobs",
        )
        for topic in ("print", "warn"):  # from the user's own Dask tasks; warnings come pickled
            self.client.unsubscribe_topic(topic)
        workers: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                present = await asyncio.wait_for(self.client.nthreads(), relay.SILENCE_LIMIT)
                for address in workers.keys() - present.keys():
                    workers.pop(address).cancel()
                for address in present.keys() - workers.keys():
                    workers[address] = asyncio.create_task(self._keep_link(address))
                self.post(None, {"kind": "workers", "addresses": list(present)})
                await asyncio.sleep(_LOOK_EVERY)
        finally:
            for task in workers.values():
                task.cancel()
            await asyncio.gather(*workers.values(), return_exceptions=True)
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self.client.close(), 1)

    async def _keep_link(self, address: str) -> None:
        """Link to the worker again and again while it is listed, since it may get repaired."""
        pause = 1.0
        while True:
            began = time.monotonic()
            await AgentLink(self, address).serve()
            pause = 1.0 if time.monotonic() - began > 60 else min(2 * pause, 30)
            await asyncio.sleep(pause)


class AgentLink:
    """Starts one agent and talks to it. Bytes cannot be sent twice, so any failed call ends it."""

    def __init__(self, connection: ClusterConnection, address: str) -> None:
        self.address, self.host = address, ""
        self.heard = time.monotonic()
        self._connection, self._token = connection, f"gpujobs-{os.urandom(8).hex()}"
        self._orders: deque[bytes] = deque()  # these overtake the uploads
        self._uploads: deque[Iterator[bytes]] = deque()
        self._has_more, self._given_up = asyncio.Event(), asyncio.Event()
        self._shipped: set[str] = set()
        self._stops: dict[int, list[bytes]] = {}  # held back until the attempt itself has gone
        self._receivers: dict[int, transfer.Receiver] = {}

    def start(self, attempt: Attempt, cards: list[str]) -> None:
        self._stops[attempt.number] = []
        self._uploads.append(self._attempt_frames(attempt, cards))
        self._has_more.set()

    def order(self, kind: str, fields: AnyDict) -> None:
        self._stops.get(fields.get("job", -1), self._orders).append(frame(kind, **fields))
        self._has_more.set()

    def give_up(self) -> None:
        self._given_up.set()

    async def serve(self) -> None:
        tasks = [asyncio.create_task(self._talk()), asyncio.create_task(self._write())]
        tasks.append(asyncio.create_task(self._await_giving_up()))
        problem = ""
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            error = done.pop().exception()
            if isinstance(error, _LinkClosed):
                problem = str(error)
            elif type(error).__name__ != "CommClosedError":  # that is only how a loss shows
                problem = f"cannot be used: {error!r}."
        finally:
            for task in tasks:
                task.cancel()
            for receiver in self._receivers.values():
                receiver.discard()
            self._receivers.clear()
            self._connection.post(self, {"kind": "lost", "problem": problem})

    async def _await_giving_up(self) -> None:
        await self._given_up.wait()
        raise _LinkClosed("does not answer.")

    async def _call(self, function: Callable[..., object], *arguments: object) -> Any:
        answers = await self._connection.client.run(function, *arguments, workers=[self.address])
        self.heard = time.monotonic()
        return answers[self.address]

    async def _talk(self) -> None:
        connection = self._connection
        self.host, python, installed, versions = await self._call(eval, _PROBE)
        if python != connection.manifest.python:
            raise _LinkClosed(
                f"has Python {python}, and the notebook {connection.manifest.python}. Start it "
                "from the same version."
            )
        if not installed:
            raise _LinkClosed("lacks jupyter_gpujobs. Install it there.")
        if versions and connection.versions and versions[0] != connection.versions[0]:
            raise _LinkClosed(
                f"has jupyter_gpujobs {versions[0]}. Install {connection.versions[0]} there."
            )
        if await self._call(eval, _PROTOCOL_PROBE) != PROTOCOL:  # a checkout may have no version
            raise _LinkClosed(
                "has another release of jupyter_gpujobs. Install the notebook's there."
            )
        tokens = await connection.client.scatter({self._token: 0}, workers=[self.address])
        try:
            await self._call(relay.gpujobs_start, self._token, connection.agent_options)
            frames = transfer.FrameReader()
            while not isinstance(data := await self._call(relay.gpujobs_read, self._token), str):
                for message, content in frames.feed(data):
                    self._receive(message, content)
            if not data:
                raise _LinkClosed("")
            log_diagnostic(f"The agent on {self.address} ended: {data}")
            advice = connection.paths.diagnostics_advice
            raise _LinkClosed(f"stopped running jobs: {data.splitlines()[-1]} {advice}")
        finally:
            tokens[self._token].release()

    async def _write(self) -> None:
        while await self._has_more.wait():
            batch = bytearray()
            while len(batch) < transfer.BATCH and (self._orders or self._uploads):
                if self._orders:
                    batch += self._orders.popleft()
                elif piece := next(self._uploads[0], None):
                    batch += piece
                else:
                    self._uploads.popleft()
            if batch:
                await self._call(relay.gpujobs_write, self._token, bytes(batch))
            else:
                self._has_more.clear()

    def _payload_frames(self) -> Iterator[bytes]:
        payload = self._connection.payload
        for path in payload.shipped():
            if path.name not in self._shipped:
                self._shipped.add(path.name)
                yield from transfer.file_frames(path, payload.folder, None)

    def _attempt_frames(self, attempt: Attempt, cards: list[str]) -> Iterator[bytes]:
        number = attempt.number
        if any(isinstance(value, dict) for value in attempt.config.values()):
            yield from self._payload_frames()  # `sweep.add` may have stored more data
        yield from transfer.folder_frames(self._connection.paths.job(number), number)
        run = frame("run", attempt=vars(attempt), cards=cards)
        yield b"".join([run, *self._stops.pop(number)])

    def _receive(self, message: AnyDict, content: bytes) -> None:
        kind, paths = message["kind"], self._connection.paths
        if kind == "grew":
            return self._receivers[message["job"]].grow(message["name"], content)
        if kind == "file":
            return self._receivers[message["job"]].receive(message, content)
        if kind == "diagnostics":
            return log_diagnostic(f"On {self.address}: {content.decode(errors='replace')}")
        if kind == "unfit":
            raise _LinkClosed(message["problem"])
        if kind == "hello":
            manifest = self._connection.manifest
            given = {k: v for k, v in manifest.env.items() if k in manifest.needed_secrets}
            self._uploads += [self._payload_frames(), iter([frame("shipped", secrets=given)])]
            self._has_more.set()
        elif kind == "started":
            receiver = self._receivers[message["job"]] = transfer.Receiver(
                paths.job(int(message["job"]))
            )
            receiver.begin()
        elif kind == "ended":
            receiver = self._receivers.pop(message["job"])
            receiver.commit()
            if receiver.error and message["outcome"]["status"] == Status.DONE:
                reason = explain_write_error(receiver.error, paths.job(message["job"]).folder)
                message["outcome"] = vars(Outcome(Status.FAILED, reason))
        self._connection.post(self, message)
