"""Taking the dashboards' messages out of the kernel's queue while a cell blocks it, and those that
a reloaded page needs answered before it draws any widget.

Everything else stays queued, in order. ipykernel has no public way to do this, so on a release
whose insides differ it does nothing, and the buttons stay off.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from ..store.journal import uninterrupted

Listener = Callable[[Any], None]
_QUESTIONS = ("kernel_info_request", "comm_info_request")
_CONTROL = "jupyter.widget.control"  # the comm over which a page asks for every widget's state


def answer(kernel: Any, listeners: Mapping[str, Listener]) -> bool:
    """Hand each waiting message to its widget's listener. Returns whether this kernel allows that."""
    found: list[Callable[[], object]] = []

    def take(stream: Any, frames: list[Any]) -> bool:
        try:
            idents, parts = kernel.session.feed_identities(frames, copy=False)
            # With its content, the kernel would take a second reading for a replay, and refuse it.
            message = kernel.session.deserialize(parts, content=False, copy=False)
            content = message["content"] = kernel.session.unpack(message["content"])
            if _is_for_a_new_page(message["msg_type"], content):
                found.append(functools.partial(_dispatch, kernel, stream, idents, message))
            elif message["msg_type"] == "comm_msg":
                listener = listeners[content["comm_id"]]
                found.append(functools.partial(listener, content["data"]["content"]))
            else:
                return False
        except (ValueError, LookupError, TypeError):
            return False
        return True

    try:
        with uninterrupted():  # or a queued cell could be lost
            (_sift_queue if hasattr(kernel, "msg_queue") else _sift_stream)(kernel, take)
    except (AttributeError, RuntimeError):
        return False
    for handle in found:
        handle()
    return True


def _is_for_a_new_page(kind: str, content: Any) -> bool:
    """Whether it only asks what there is, so that answering runs none of the user's callbacks."""
    if kind == "comm_open":
        return bool(content["target_name"] == _CONTROL)
    if kind == "comm_msg":
        return content["data"].get("method") in ("request_states", "request_state")
    return kind in _QUESTIONS


def _dispatch(kernel: Any, stream: Any, idents: Any, message: Any) -> None:
    """Run the kernel's own handler, none of which waits for anything."""
    work = kernel.shell_handlers[message["msg_type"]](stream, idents, message)
    if asyncio.iscoroutine(work):
        with contextlib.suppress(StopIteration):
            work.send(None)
    # The page takes a request for answered once it is told "idle", but the cell goes on.
    kernel._publish_status("idle", "shell", message)
    kernel._publish_status("busy", "shell")


def _sift_queue(kernel: Any, take: Callable[[Any, list[Any]], bool]) -> None:
    """For ipykernel 6, which moves messages from its socket to a queue."""
    kernel.shell_stream.flush()
    queue = kernel.msg_queue
    for _ in range(queue.qsize()):
        entry = _, dispatch, arguments = queue.get_nowait()
        if not (dispatch == kernel.dispatch_shell and take(kernel.shell_stream, *arguments)):
            queue.put_nowait(entry)


def _sift_stream(kernel: Any, take: Callable[[Any, list[Any]], bool]) -> None:
    """For ipykernel 7, where each message becomes a task that waits its turn for a lock."""
    manager = kernel.shell_channel_thread.manager
    stream = manager.get_shell_channel_to_subshell_pair(None).to_stream
    replies = manager.get_subshell_to_shell_channel_socket(None)
    dispatch, loop = stream._recv_callback, asyncio.get_running_loop()
    while stream.socket.poll(0):
        if not take(replies, frames := stream.socket.recv_multipart(copy=False)):
            _queued.add(task := loop.create_task(dispatch(frames)))
            task.add_done_callback(_queued.discard)


_queued: set[object] = set()
