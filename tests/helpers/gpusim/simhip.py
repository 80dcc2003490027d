"""As `simcuda`, for AMD's cards: it reads ROCm's variables, and keeps the same books."""

import ctypes
import os

import simcuda


def visible() -> list[int]:
    """The cards this process sees, by HIP's numbering."""
    cards = list(range(len(simcuda.uuids())))
    hip = os.getenv("HIP_VISIBLE_DEVICES", os.getenv("CUDA_VISIBLE_DEVICES"))
    for mask in (os.getenv("ROCR_VISIBLE_DEVICES"), hip):
        if mask is not None:
            entries = [each for each in mask.split(",") if each not in ("", "-1")]
            cards = [cards[int(e)] if e.isdigit() else int(e[4:], 16) - 0xABC001 for e in entries]
    return cards


def alloc(gib: float) -> None:
    card = simcuda.uuids()[visible()[0]]
    ctypes.CDLL(None).setenv(b"CUDA_VISIBLE_DEVICES", card.encode(), 1)
    try:
        simcuda.alloc(gib)
    except simcuda.OutOfMemoryError:
        raise simcuda.OutOfMemoryError("HIP out of memory.") from None
