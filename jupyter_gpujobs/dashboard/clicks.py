"""Taking the dashboards' messages out of the kernel's queue while a cell blocks it.

Everything else stays queued, in order. ipykernel has no public way to do this, so on a release
whose insides differ it does nothing, and the buttons stay off.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from ..store.journal import uninterrupted

Listener = Callable[[Any], None]


def answer(kernel: Any, listeners: Mapping[str, Listener]) -> bool:
    """Hand each waiting message to its widget's listener. Returns whether this kernel allows that."""
    found: list[tuple[Listener, Any]] = []

    def take(frames: list[Any]) -> bool:
        try:
            _, parts = kernel.session.feed_identities(frames, copy=False)
            # With its content, the kernel would take a second reading for a replay, and refuse it.
            message = kernel.session.deserialize(parts, content=False, copy=False)
            content = (
                kernel.session.unpack(message["content"])
                if message["msg_type"] == "comm_msg"
                else {}
            )
            found.append((listeners[content["comm_id"]], content["data"]["content"]))
        except (ValueError, LookupError, TypeError):
            return False
        return True

    try:
        with uninterrupted():  # or a queued cell could be lost
            (_sift_queue if hasattr(kernel, "msg_queue") else _sift_stream)(kernel, take)
    except (AttributeError, RuntimeError):
        return False
    for listener, content in found:
        listener(content)
    return True


def _sift_queue(kernel: Any, take: Callable[[list[Any]], bool]) -> None:
    """For ipykernel 6, which moves messages from its socket to a queue."""
    kernel.shell_stream.flush()
    queue = kernel.msg_queue
    for _ in range(queue.qsize()):
        entry = _, dispatch, arguments = queue.get_nowait()
        if not (dispatch == kernel.dispatch_shell and take(*arguments)):
            queue.put_nowait(entry)


def _sift_stream(kernel: Any, take: Callable[[list[Any]], bool]) -> None:
    """For ipykernel 7, where each message becomes a task that waits its turn for a lock."""
    stream = kernel.shell_channel_thread.manager.get_shell_channel_to_subshell_pair(None).to_stream
    dispatch, loop = stream._recv_callback, asyncio.get_running_loop()
    while stream.socket.poll(0):
        if not take(frames := stream.socket.recv_multipart(copy=False)):
            _queued.add(task := loop.create_task(dispatch(frames)))
            task.add_done_callback(_queued.discard)


_queued: set[object] = set()
