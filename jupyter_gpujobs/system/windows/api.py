"""Calling the parts of the Windows API that the standard library and psutil leave out."""

import ctypes
import functools
import msvcrt
import os
import sys
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

GENERIC_READ, GENERIC_WRITE = 0x80000000, 0x40000000
kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
THIS_PROCESS = -1  # as a handle
_TOKEN_QUERY, _TOKEN_USER = 8, 1


def call(name: str, *arguments: Any, library: ctypes.CDLL = kernel32) -> int:
    """Call the function, and raise `OSError` if it fails. Integers are passed at full width."""
    function = getattr(library, name)
    result = function(
        *(ctypes.c_ssize_t(each) if isinstance(each, int) else each for each in arguments)
    )
    if result in (0, -1):  # a handle fits the default 32 bits, even on 64-bit Windows
        raise ctypes.WinError(ctypes.get_last_error())
    return int(result)


def handle_of(descriptor: int) -> int:
    return msvcrt.get_osfhandle(descriptor)


def descriptor_of(handle: int, flags: int = 0) -> int:
    """A descriptor that takes the handle over, and that child processes do not get."""
    os.set_handle_inheritable(handle, False)
    return msvcrt.open_osfhandle(handle, flags | os.O_NOINHERIT)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("size", wintypes.DWORD), ("rules", wintypes.LPVOID), ("inherit", wintypes.BOOL))


@functools.cache
def private() -> Any:
    """The security attributes of something that only this user, and the system itself, may use."""
    token, size, user = wintypes.HANDLE(), wintypes.DWORD(), (wintypes.LPVOID * 64)()
    name, rules, ref = wintypes.LPWSTR(), wintypes.LPVOID(), ctypes.byref
    security = functools.partial(call, library=_advapi32)
    security("OpenProcessToken", THIS_PROCESS, _TOKEN_QUERY, ref(token))
    security("GetTokenInformation", token, _TOKEN_USER, user, ctypes.sizeof(user), ref(size))
    call("CloseHandle", token)
    security("ConvertSidToStringSidW", user[0], ref(name))
    text = f"D:P(A;OICI;GA;;;{name.value})(A;OICI;GA;;;SY)"
    security("ConvertStringSecurityDescriptorToSecurityDescriptorW", text, 1, ref(rules), None)
    return ctypes.pointer(_SecurityAttributes(ctypes.sizeof(_SecurityAttributes), rules, False))
