"""Pipes and connections on Windows: named pipes that only this user can open.

Rejected: `socket.socketpair`, which here opens a TCP port. Rejected: overlapped pipes, which could be
waited for without polling, but which a job's libraries cannot write to as their output.
"""

import contextlib
import ctypes
import errno
import math
import os
import re
import sys
import time
from collections.abc import Collection, Sequence
from ctypes import wintypes

from . import api

assert sys.platform == "win32"

_BUFFER, _CHUNK = 1 << 20, 1 << 15  # bytes
_DUPLEX, _FIRST_INSTANCE, _REJECT_REMOTE_CLIENTS, _ANY_NUMBER = 3, 0x80000, 8, 255
_OPEN_EXISTING, _NO_IMPERSONATION, _NO_WAIT = 3, 0x100000, 1
_PROCESS_DUP_HANDLE, _SAME_ACCESS = 0x40, 2
_BUSY, _NOT_CONNECTED = 231, (230, 536)  # error codes
_ATTACHED = re.compile(rb"\0(\d+)\0")  # a handle, among messages that have no such byte
_listeners: set[int] = set()


def _new_address() -> str:
    return rf"\\.\pipe\gpujobs-{os.urandom(16).hex()}"


def _create(address: str, is_first: bool) -> int:
    mode, sizes = _DUPLEX | _FIRST_INSTANCE * is_first, (_ANY_NUMBER, _BUFFER, _BUFFER, 0)
    return api.descriptor_of(
        api.call("CreateNamedPipeW", address, mode, _REJECT_REMOTE_CLIENTS, *sizes, api.private())
    )


def _open(address: str) -> int:
    how = (api.GENERIC_READ | api.GENERIC_WRITE, 0, None, _OPEN_EXISTING, _NO_IMPERSONATION, None)
    return api.descriptor_of(api.call("CreateFileW", address, *how))


def connected_pair() -> tuple[int, int]:
    return _create(address := _new_address(), is_first=True), _open(address)


def pipe() -> tuple[int, int]:
    return connected_pair()


def _waiting(descriptor: int) -> int:
    """The bytes that can be read. Raises if nobody is at the other end."""
    count = wintypes.DWORD()
    api.call("PeekNamedPipe", api.handle_of(descriptor), None, 0, None, ctypes.byref(count), None)
    return count.value


def _is_ready(descriptor: int) -> bool:
    try:
        return bool(_waiting(descriptor)) or descriptor in _listeners
    except OSError as error:
        return not (descriptor in _listeners and error.winerror in _NOT_CONNECTED)


def wait(descriptors: Collection[int], timeout: float | None) -> list[int]:
    start = time.monotonic()
    while not (ready := list(filter(_is_ready, descriptors))):
        waited = time.monotonic() - start
        if (left := (math.inf if timeout is None else timeout) - waited) <= 0:
            break
        time.sleep(min(left, 0.02, 0.001 + waited / 4))
    return ready


def send(
    connection: int,
    data: bytes,
    timeout: float | None = None,
    descriptors: Sequence[int] = (),
    pid: int = 0,
) -> None:
    handle, written = api.handle_of(connection), wintypes.DWORD()
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    try:
        if timeout is not None:
            mode = ctypes.byref(wintypes.DWORD(_NO_WAIT))
            api.call("SetNamedPipeHandleState", handle, mode, None, None)
        rest = memoryview(b"".join(b"\0%d\0" % _copy(each, pid) for each in descriptors) + data)
        while rest and time.monotonic() < deadline:
            chunk = bytes(rest[:_CHUNK])
            api.call("WriteFile", handle, chunk, len(chunk), ctypes.byref(written), None)
            rest = rest[written.value :]
            if not written.value:
                time.sleep(0.005)
    except OSError as error:
        raise BrokenPipeError(errno.EPIPE, error.strerror) from error
    if rest:
        raise TimeoutError


def _copy(descriptor: int, pid: int) -> int:
    process, copy = api.call("OpenProcess", _PROCESS_DUP_HANDLE, 0, pid), wintypes.HANDLE()
    try:
        handles = (api.THIS_PROCESS, api.handle_of(descriptor), process, ctypes.byref(copy))
        api.call("DuplicateHandle", *handles, 0, 0, _SAME_ACCESS)
    finally:
        api.call("CloseHandle", process)
    return copy.value or 0


def receive(connection: int) -> tuple[bytes, list[int]]:
    with contextlib.suppress(OSError):
        data = os.read(connection, _BUFFER)
        handles = map(int, _ATTACHED.findall(data))
        return _ATTACHED.sub(b"", data), list(map(api.descriptor_of, handles))
    return b"", []


def has_hung_up(connection: int) -> bool:
    try:
        _waiting(connection)
    except OSError:
        return True
    return False


class Listener:
    def __init__(self, address: str = "", descriptor: int | None = None) -> None:
        self.address = address or _new_address()
        self.descriptor = _create(self.address, True) if descriptor is None else descriptor
        if descriptor is not None:  # only the process that takes it over waits for it
            _listeners.add(descriptor)

    def accept(self) -> int:
        """Each instance of a pipe serves one client, so a new one takes this one's place."""
        connection, new = os.dup(self.descriptor), _create(self.address, False)
        os.dup2(new, self.descriptor, inheritable=False)
        os.close(new)
        return connection

    def keep(self) -> None:
        """Do nothing: a pipe's name lasts exactly as long as the pipe."""


def remove_address(address: str) -> None:
    """Do nothing, for the same reason."""


def connect(address: str, timeout: float) -> int | None:
    deadline = time.monotonic() + timeout
    while address.startswith("\\\\.\\pipe\\"):
        try:
            return _open(address)
        except FileNotFoundError:
            break
        except OSError as error:
            if error.winerror != _BUSY:
                raise
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.005)
    return None
