"""What a job that was given NVIDIA's cards can tell, as it ends, of whether it used them."""

import ctypes
import os

from .. import system

USED, LOADED, ABSENT = "used", "loaded", "absent"


def use() -> str:
    """`USED` if it has a context, or else whether it has loaded CUDA. Empty if a child may have."""
    if system.cuda_is_initialised():
        driver, count = system.cuda_driver(), ctypes.c_int()
        driver.cuDeviceGetCount(ctypes.byref(count))
        for ordinal in range(count.value):
            flags, active = ctypes.c_uint(), ctypes.c_int()
            driver.cuDevicePrimaryCtxGetState(ordinal, ctypes.byref(flags), ctypes.byref(active))
            if active.value:
                return USED
    if system.has_had_children():
        return ""
    return LOADED if system.cuda_is_loaded() else ABSENT


def require_working(given: str | None) -> None:
    """Raise if CUDA was loaded and cannot start. Libraries take that for "no GPU", and use the CPU.

    `given` is CUDA_VISIBLE_DEVICES as the job got it.
    """
    is_ours = given and os.getenv("CUDA_VISIBLE_DEVICES") == given
    if is_ours and system.cuda_is_loaded() and (code := system.cuda_driver().cuInit(0)):
        raise RuntimeError(
            f"CUDA driver initialization failed: {error_words(code)}. So this job cannot have used "
            'its GPU. See what nvidia-smi says. To run on the CPU, set CUDA_VISIBLE_DEVICES to "".'
        )


def error_words(code: int) -> str:
    text = ctypes.c_char_p()
    system.cuda_driver().cuGetErrorString(code, ctypes.byref(text))
    return f"{(text.value or b'unknown error').decode()} (error {code})"
