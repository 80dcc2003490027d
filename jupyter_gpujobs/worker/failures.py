"""Describing an exception: the user's frames, the values in the failing one, and a next step."""

import re
import traceback
from types import FrameType, ModuleType

from .. import secrets
from ..configs.describing import describe
from ..shipping.manifest import Manifest
from ..store.options import spelling
from ..store.records import Attempt
from ..system import PACKAGE_FOLDER

_STARTERS = re.compile(r"[/\\](asyncio|importlib)[/\\]")  # what we load and run the function with
_MAX_LOCALS = 12
# What an error's text says of the GPU, by the field of an `Outcome` that it sets. They are those of
# PyTorch, its CUDA libraries, JAX, TensorFlow, Keras, CuPy and XGBoost.
_CAUSES = {
    "out_of_memory": re.compile(
        r"(CUDA|HIP|MPS backend).*out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
        r"|hipErrorOutOfMemory|HSA_STATUS_ERROR_OUT_OF_RESOURCES|miopenStatusAllocFailed"
        r"|(CU|HIP)(BLAS|DNN|SOLVER)_STATUS_\w*ALLOC(ATION)?_FAILED|NVML_SUCCESS == r INTERNAL ASSERT"
        r"|RESOURCE_EXHAUSTED.*(?i:out of memory|allocat)|OOM when allocating(?!.*device:CPU)"
        r"|Out of memory (allocating|while trying to allocate)|failed to allocate memory(?!.*CPU)"
    ),
    "wrong_model": re.compile(
        r"no kernel image is available|invalid device function|NO_BINARY_FOR_GPU|NoBinaryForGpu"
        r"|NoKernelImage|CUDA error:? 209\b|ARCH_MISMATCH|too old to be supported|only supports Ampere"
        r"|(?i:(requires?|needs?|at least|only support).*(compute|cuda) capability)"
        r"|(?i:(device|setup) does(n't| not) support (bf16|bfloat16))|requires .target sm_"
    ),
    "maybe_memory": re.compile(
        r"CU(BLAS|DNN)_STATUS_NOT_INITIALIZED|DNN library initialization failed"
        r"|CUDNN_STATUS_NOT_SUPPORTED"
    ),
    # Not an illegal address or a failed assertion, which a job brings on itself.
    "device_error": re.compile(
        r"CUDA error:? (46|100|214|719|999)\b|CUDA( error:)? unknown error|uncorrectable (ECC|NVLink)"
        r"|busy or unavailable|[Nn]o CUDA(-capable device| GPUs)|unspecified launch failure"
        r"|CUDA_ERROR_(UNKNOWN|NO_DEVICE|DEVICE_UNAVAILABLE|ECC_UNCORRECTABLE|LAUNCH_FAILED)"
        r"|cudaError(Unknown|NoDevice|DevicesUnavailable|ECCUncorrectable|LaunchFailure)"
        r"|CUDA driver initialization failed|GPU is lost|fallen off the bus|No HIP GPUs|hipErrorNoDevice"
    ),
}
_ERROR_LINE = re.compile(r"(\[\w+\]: *)?[\w.]*(Error|Exception)\b")
_WRONG_DEVICE = re.compile(r"invalid device ordinal|CUDA error 101|[Ii]nvalid device id")


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its text cannot be made>"


def headline(error: BaseException) -> str:
    first = secrets.masked(_text(error).strip().partition("\n")[0])[:300]
    return f"{type(error).__name__}: {first}" if first else type(error).__name__


def _cause_in(text: str) -> str:
    return next((name for name, pattern in _CAUSES.items() if pattern.search(text)), "")


def gpu_cause(error: BaseException) -> str:
    """What the error, or one of its causes, says of the GPU, if anything."""
    chain = [error]
    while chain[-1].__cause__ and len(chain) < 10:
        chain.append(chain[-1].__cause__)
    return _cause_in("\n".join(map(_text, chain)))


def read_output(text: str) -> tuple[str, str]:
    """The line of a failed command's output that says why, and what that says of the GPU."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    errors = [line for line in lines if _ERROR_LINE.match(line)]
    # A launcher such as torchrun adds an error of its own, after the one that matters.
    on_gpu = list(filter(_cause_in, errors[-3:] + lines[-3:]))
    line = (on_gpu or errors or lines or [""])[-1]
    return secrets.masked(line)[:300], _cause_in(line)


def hint(error: BaseException, manifest: Manifest, attempt: Attempt) -> str:
    if _WRONG_DEVICE.search(_text(error)):
        return (
            f"This job sees {len(attempt.gpu_ids)} GPU(s), numbered from cuda:0 whichever cards it was "
            f'given. Use "cuda", or raise {spelling(attempt.variable)("gpus_per_job")}.'
        )
    missing = re.search(r"(?:name|get attribute|'__main__' has no attribute) '(\w+)'", _text(error))
    if is_key := isinstance(error, KeyError) and _looked_in_globals(error):
        missing = re.fullmatch(r"'(\w+)'", _text(error))
    is_lookup = is_key or isinstance(error, NameError | AttributeError)
    if is_lookup and missing and missing[1] in manifest.notebook_names:
        return (
            f"The notebook has {missing[1]}, but only the names that the job's code mentions are "
            "sent with it. Mention it in the function or cell."
        )
    return ""


def _looked_in_globals(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and "globals" in frames[-1].f_code.co_names


def format_traceback(error: BaseException, manifest: Manifest) -> str:
    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    for each in pending:
        each.stack[:] = [frame for frame in each.stack if not _is_ours(frame.filename)]
        while each.stack and _STARTERS.search(each.stack[0].filename):
            del each.stack[0]
        pending += filter(None, [each.__cause__, each.__context__])
        pending += getattr(each, "exceptions", None) or []
    text = secrets.masked("".join(summary.format()))
    for filename, label in manifest.labels.items():
        text = text.replace(f'File "{filename}"', label)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    frames = [frame for frame in frames if frame.f_code.co_filename in manifest.sources]
    return text + (_format_locals(frames[-1]) if frames else "")


def only_in_our_code(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return all(frame.f_code.co_filename.startswith(PACKAGE_FOLDER) for frame, _ in frames)


def _is_ours(filename: str) -> bool:
    return filename.startswith((PACKAGE_FOLDER, "<frozen importlib"))


def _format_locals(frame: FrameType) -> str:
    values = dict(frame.f_locals)
    if frame.f_locals is frame.f_globals:  # a cell's body: what it uses, not every global
        values = {name: values[name] for name in frame.f_code.co_names if name in values}
    lines = [
        f"  {name} = {describe(value)}\n"
        for name, value in values.items()
        if not (isinstance(value, ModuleType) or hasattr(type(value), "__get__") or name[0] in "_.")
    ]
    more = [f"  and {len(lines) - _MAX_LOCALS} more\n"] if len(lines) > _MAX_LOCALS else []
    title = f"\nVariables in {frame.f_code.co_name.replace('<module>', 'the top level')}:\n"
    return "".join([title, *lines[:_MAX_LOCALS], *more]) if lines else ""
