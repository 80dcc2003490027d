"""What shipped code reads from its process and not from its pickle: variables and `hash`."""

import functools
import os
import re
import sys
from collections.abc import Collection, Iterator
from types import FunctionType

from ..analysis.observing import environment
from ..analysis.observing.surroundings import SettingValues
from ..analysis.reading.bytecode import CodeInfo, code_info
from ..analysis.reading.effects import ENVIRONMENT
from ..secrets import Secrets
from .definitions.loading import main_namespace
from .modules.freezing import Frozen
from .modules.scripts import RUNS_COMMANDS

_READERS = {"environ", "getenv"}
# These differ from one kernel to the next, or are each job's own.
_PER_PROCESS = re.compile(r".*_VISIBLE_DEVICES|JPY_.*|MASTER_.*|.*RANK|.*WORLD_SIZE|_|(OLD)?PWD")


def inherited(undone: SettingValues) -> dict[str, str]:
    """The kernel's variables, with those that the plan has put back. A secret stays as it is."""
    own = {name: value for (library, name), value in undone.items() if library == ENVIRONMENT}
    secret = Secrets({name: value for name, value in own.items() if value}).variables
    found = os.environ | {k: v for k, v in own.items() if k not in secret | Secrets().variables}
    return {name: value for name, value in found.items() if value is not None}


def for_a_cluster(frozen: Frozen, undone: SettingValues) -> dict[str, str]:
    """The variables that the notebook has set and its code or a library reads, other than secrets."""
    values, read = inherited(undone), environment_read(frozen, ())
    own = read.keys() & (_changed() | environment.users_written) | environment.heeded
    names = own & values.keys() - Secrets().variables
    return {name: values[name] for name in sorted(names) if not _PER_PROCESS.fullmatch(name)}


def environment_read(frozen: Frozen, given: Collection[str]) -> dict[str, str]:
    """The kernel's environment variables that the code may read, other than those `given`."""
    names = _names_read(frozen.named, bool(frozen.names() & _READERS)) & os.environ.keys()
    return {name: os.environ[name] for name in sorted(names) if name not in given}


def _names_read(code: list[CodeInfo], reads_any: bool) -> set[str]:
    names: set[str] = set()
    for found in code:
        names.update(set(found.strings) - found.keys_written if reads_any else ())
        if found.names & RUNS_COMMANDS:
            names.update(re.findall(r"\$\{?(\w+)", " ".join(found.strings)))
    return {name for name in names if not _PER_PROCESS.fullmatch(name)}


def notebooks_variables(code: list[CodeInfo]) -> list[str]:
    """Those that belong with the code wherever it runs: set since the start, or read by it."""
    read = _names_read(code, any(each.names & _READERS for each in code))
    read = {name for name in read if name in os.environ or re.fullmatch(r"[A-Z][A-Z\d_]+", name)}
    return sorted(n for n in (_changed() | read) - {"GPUJOBS_DIR"} if not _PER_PROCESS.fullmatch(n))


def _changed() -> set[str]:
    return {name for name, value in os.environ.items() if _first_environment().get(name) != value}


@functools.cache
def _first_environment() -> dict[str, str]:
    import psutil

    return psutil.Process().environ()


def absent_globals(functions: Collection[FunctionType]) -> set[str]:
    """The globals that the notebook lacks, and that the code would use if it had them."""
    main, names = main_namespace(), set[str]()
    for found in (code_info(each.__code__) for each in functions if each.__globals__ is main):
        names |= found.looked_up
        if "NameError" in found.globals:
            names |= found.globals - found.stored - vars(sys.modules["builtins"]).keys()
    return {name for name in names if name.isidentifier() and name not in main}


def notices(frozen: Frozen, env: dict[str, str], portable: bool) -> Iterator[str]:
    if portable and (unsent := environment_read(frozen, env)):
        yield (
            f"The code reads {', '.join(unsent)} from the environment, where a cluster's workers have "
            "their own values. To give them the kernel's, pass those with env= or --env."
        )
    seed = env.get("PYTHONHASHSEED") or (not portable and os.getenv("PYTHONHASHSEED")) or "0"
    if any(found.calls_hash for found in frozen.named) and not _hashes_with(seed):
        yield (
            "The code calls hash(), which gives other numbers for text in a job than in this session, "
            "so a split or a bucket that it chooses differs. Use zlib.crc32(text.encode()), or start "
            f"Python with PYTHONHASHSEED={seed if seed.isdigit() else 0}."
        )


def _hashes_with(seed: str) -> bool:
    """Whether this process started with that seed. Setting it in a cell comes too late."""
    return seed.isdigit() and _first_environment().get("PYTHONHASHSEED") == seed
