"""Asking CUDA itself, in a process that has initialised it already or is meant to."""

import contextlib
import ctypes
import sys
import uuid

from .. import system
from ..worker import cards
from .usage import bounded

FAILED = 9  # the exit code of `main`, if CUDA cannot start
_NO_DEVICE = 100
_CONTEXT = 1 << 30  # bytes that a process may hold beyond its allocator's


def visible_uuids() -> list[str]:
    library, count, raw = system.cuda_driver(), ctypes.c_int(), ctypes.create_string_buffer(16)
    library.cuDeviceGetCount(ctypes.byref(count))
    found = []
    for ordinal in range(count.value):
        device = ctypes.c_int()
        library.cuDeviceGet(ctypes.byref(device), ordinal)
        library.cuDeviceGetUuid_v2(raw, device)
        found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return found


def held_here() -> dict[str, int | None]:
    """The cards that this process has a context on, with about how many bytes, if that is known."""
    held: dict[str, int | None] = bounded({"contexts": _held}, 2).get("contexts") or {}
    return held


def _held() -> dict[str, int | None]:
    held: dict[str, int | None] = {}
    for ordinal, key in enumerate(visible_uuids() if system.cuda_is_initialised() else ()):
        flags, active = ctypes.c_uint(), ctypes.c_int()
        state = system.cuda_driver().cuDevicePrimaryCtxGetState
        if state(ordinal, ctypes.byref(flags), ctypes.byref(active)) == 0 and active.value:
            held[key] = None
            with contextlib.suppress(KeyError):
                if sys.modules["torch"].cuda.is_initialized():
                    held[key] = sys.modules["torch"].cuda.memory_reserved(ordinal) + _CONTEXT
    return held


def allocate(size: int) -> int:
    """Take that many bytes on the first card, as a framework would, and return their number."""
    library, context, address = system.cuda_driver(), ctypes.c_void_p(), ctypes.c_uint64()
    code = (
        library.cuInit(0)
        or library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or library.cuCtxSetCurrent(context)
        or library.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))
    )
    if code:
        raise RuntimeError("CUDA out of memory." if code == 2 else f"CUDA error {code}")
    return size


def main() -> None:
    code = system.cuda_driver().cuInit(0)
    if code not in (0, _NO_DEVICE):
        print(cards.error_words(code))
        sys.exit(FAILED)
    print(*visible_uuids())
