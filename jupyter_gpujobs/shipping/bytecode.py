"""What code refers to, read from its bytecode, which exists even where the source does not."""

import dis
import functools
import itertools
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

from . import annotations

READS = "_gpujobs_reads"  # on a function: the only globals that it needs from the notebook
_IMPORT_OPS = {
    *("RESUME", "NOP", "LOAD_CONST", "LOAD_SMALL_INT", "IMPORT_NAME", "IMPORT_FROM", "POP_TOP"),
    *("STORE_FAST", "STORE_NAME", "STORE_DEREF", "MAKE_CELL", "COPY_FREE_VARS", "SWAP", "ROT_TWO"),
}
_ATTRIBUTE_READS = {"LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"}
IDENTIFIER = re.compile(r"[^\W\d]\w*")
_SHELL_FIELD = re.compile(r"\{[^{}]*\}|\$\w+")


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


class CodeInfo(NamedTuple):
    globals: frozenset[str]
    names: frozenset[str]  # attributes too
    loaded: frozenset[str]  # those of `names` whose value is used
    assigned: frozenset[str]  # attributes, other than self's
    strings: tuple[str, ...]
    imports: tuple[Import, ...]
    sets_environment: bool


@functools.lru_cache(maxsize=4096)
def code_info(code: CodeType) -> CodeInfo:
    """What this code, and all that is nested in it, refers to."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    read = {s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL")}
    read |= {s.argval for s in steps if s.opname in ("LOAD_FROM_DICT_OR_GLOBALS", "DELETE_NAME")}
    imports = [
        Import(step.argval, steps[at - 2].argval, steps[at - 1].argval or ())
        for at, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    names = set(code.co_names)
    loaded = read | {s.argval for s in steps if s.opname in _ATTRIBUTE_READS}
    assigned = {
        step.argval
        for owner, step in itertools.pairwise(steps)
        if step.opname == "STORE_ATTR" and "self" not in IDENTIFIER.findall(owner.argrepr)[-1:]
    }
    writes = names & {"update", "setdefault", "pop"} or any(
        step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR") for step in steps
    )
    sets_environment = bool(names & {"putenv", "load_dotenv"} or ("environ" in names and writes))
    strings = list(_strings(code.co_consts))
    for inner in (code_info(const) for const in code.co_consts if isinstance(const, CodeType)):
        read |= inner.globals
        names |= inner.names
        loaded |= inner.loaded
        assigned |= inner.assigned
        strings += inner.strings
        imports += inner.imports
        sets_environment |= inner.sets_environment
    return CodeInfo(
        globals=frozenset(read),
        names=frozenset(names),
        loaded=frozenset(loaded),
        assigned=frozenset(assigned),
        strings=tuple(strings),
        imports=tuple(imports),
        sets_environment=sets_environment,
    )


def looks_names_up(code: CodeType) -> bool:
    return bool(code_info(code).globals & {"globals", "eval", "exec"})


def names_in_text(code: CodeType) -> set[str]:
    """Globals that the code may reach through strings: `eval("f(x)")`, `!echo {x}`, `"a < @x"`."""
    found = code_info(code)
    if looks_names_up(code):
        return set(IDENTIFIER.findall(" ".join(found.strings)))
    fields = []
    if "get_ipython" in found.globals:
        fields += _SHELL_FIELD.findall("\n".join(found.strings))
    if found.names & {"query", "eval"}:  # a DataFrame's
        fields += re.findall(r"@\w+", " ".join(found.strings))
    return set(IDENTIFIER.findall(" ".join(fields)))


def global_names(function: FunctionType) -> list[str]:
    code = function.__code__
    names = vars(function).get(READS)
    if names is None:
        quoted = " ".join(a for a in annotations.of(function).values() if isinstance(a, str))
        annotated = {
            name
            for name in IDENTIFIER.findall(quoted)
            if callable(value := function.__globals__.get(name)) or hasattr(value, "__spec__")
        }
        names = code_info(code).globals | names_in_text(code) | annotated
    return sorted(names)


def leading_imports(code: CodeType) -> list[str]:
    """What the code imports before it does anything else."""
    found = []
    for step in dis.get_instructions(code):
        if step.opname not in _IMPORT_OPS:
            break
        if step.opname == "IMPORT_NAME" and step.argval:
            found.append(step.argval)
    return found


def _strings(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings(constant)
