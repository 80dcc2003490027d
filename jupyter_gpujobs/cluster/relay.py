"""Inside a Dask worker: starting a sweep's agent, and passing bytes to and from it.

The supervisor calls these through `Client.run`, so they need no free thread on the worker and no
direct route to it. An agent lives while its token, a piece of scattered data, is on the worker:
the scheduler removes that when the supervisor lets go of it or dies.
Rejected: a Dask task for each job, which cannot be killed and shares the worker's CUDA context.
"""

import asyncio
import contextlib
import logging
import os
import shutil
import socket
import tempfile
import time
from pathlib import Path
from typing import Any

from .. import system
from ..store.following import Follower
from ..store.records import AnyDict
from .transfer import BATCH

SILENCE_LIMIT = 120.0  # seconds of silence, after which either side gives the other up
_LONG_POLL = 1.0
_relays: dict[str, "_Relay"] = {}


class _Relay:
    async def start(self, token: str, options: AnyDict, worker: Any) -> None:
        self.heard = time.monotonic()
        self._scratch = tempfile.mkdtemp(prefix="gpujobs-", dir=worker.local_directory)
        self._errors = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
        ours, theirs = socket.socketpair()
        here = {"scratch": self._scratch, "worker": os.getpid()}
        here["diagnostics"] = self._errors.name
        with theirs:
            # Its own session, so that it can tidy up after the worker's group has been killed.
            how: AnyDict = {"stderr": self._errors, "start_new_session": True}
            self._agent = system.spawn("cluster.agent", options | here, [theirs.fileno()], **how)
        self.reader, self.writer = await asyncio.open_connection(sock=ours, limit=BATCH)
        self._watcher = asyncio.create_task(self._watch(token, worker))

    async def _watch(self, token: str, worker: Any) -> None:
        try:
            while token in worker.data and worker.status.name not in ("closing", "closed"):
                await asyncio.sleep(0.2)
                if time.monotonic() - self.heard > SILENCE_LIMIT:
                    break
        finally:
            del _relays[token]
            self.writer.transport.abort()
            self._errors.close()
        while self._agent.poll() is None:
            await asyncio.sleep(0.2)
        await asyncio.to_thread(shutil.rmtree, self._scratch, True)  # if the agent was killed

    def exit_message(self) -> str:
        """The end of what the agent printed, which it may not have been able to pass on."""
        return "".join(Follower(Path(self._errors.name)).text(1 << 14, newest=True)).strip()


async def gpujobs_start(token: str, options: AnyDict, dask_worker: Any) -> None:
    logging.getLogger("distributed.worker").addFilter(_is_worth_logging)
    relay = _Relay()
    await relay.start(token, options, dask_worker)
    _relays[token] = relay


async def gpujobs_write(token: str, data: bytes) -> None:
    """Pass bytes on to the agent. If it has gone, that shows on reading."""
    if relay := _relays.get(token):
        with contextlib.suppress(ConnectionError):
            relay.writer.write(data)
            await relay.writer.drain()


async def gpujobs_read(token: str) -> bytes | str:
    """What the agent has sent, if anything, within a second; or text, if it has ended."""
    if not (relay := _relays.get(token)):
        return ""
    relay.heard = time.monotonic()
    # Not `wait_for`, which before Python 3.12 can drop bytes that arrive as it times out.
    reading = asyncio.ensure_future(relay.reader.read(BATCH))
    await asyncio.wait([reading], timeout=_LONG_POLL)
    if reading.cancel():
        return b""
    return (not reading.exception() and reading.result()) or relay.exit_message()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Filter out the worker's log lines about our calls, which come several times a second."""
    return record.args not in ((gpujobs_read.__name__,), (gpujobs_write.__name__,))
