"""What code refers to, read from its bytecode, which exists even where the source does not."""

import dis
import functools
import itertools
import re
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from . import annotations

READS = "_gpujobs_reads"  # on a function: the only globals that it needs from the notebook
_IMPORT_OPS = {
    *("RESUME", "NOP", "LOAD_CONST", "LOAD_SMALL_INT", "IMPORT_NAME", "IMPORT_FROM", "POP_TOP"),
    *("STORE_FAST", "STORE_NAME", "STORE_DEREF", "MAKE_CELL", "COPY_FREE_VARS", "SWAP", "ROT_TWO"),
}
_ATTRIBUTE_READS = {"LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"}
_ITEM_STORES = {"STORE_SUBSCR", "DELETE_SUBSCR"}
_NAME_STORES = {"STORE_GLOBAL", "STORE_ATTR"}
IDENTIFIER = re.compile(r"[^\W\d]\w*")
SHELL_FIELD = re.compile(r"\{[^{}]*\}|\$\w+")


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


class CodeInfo(NamedTuple):
    globals: frozenset[str]
    names: frozenset[str]  # attributes too
    loaded: frozenset[str]  # those of `names` whose value is used
    stored: frozenset[str]  # globals and attributes
    looked_up: frozenset[str]  # the texts that are used to look in `globals()`
    strings: tuple[str, ...]
    imports: tuple[Import, ...]
    sets_environment: bool
    stores_items: bool
    calls_hash: bool
    keys_written: frozenset[str]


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
    item_stores = [at for at, step in enumerate(steps) if step.opname in _ITEM_STORES]
    writes = names & {"update", "setdefault", "pop"} or item_stores
    near_globals = [
        near.argval
        for at, step in enumerate(steps)
        if step.argval == "globals"
        for near in steps[max(0, at - 1) : at + 6]
        if near.opname == "LOAD_CONST"
    ]
    own = CodeInfo(
        globals=frozenset(read),
        names=frozenset(names),
        loaded=frozenset(loaded),
        stored=frozenset(step.argval for step in steps if step.opname in _NAME_STORES),
        looked_up=frozenset(_strings(tuple(near_globals))),
        strings=tuple(_strings(code.co_consts)),
        imports=tuple(imports),
        sets_environment=bool(names & {"putenv", "load_dotenv"} or ("environ" in names and writes)),
        stores_items=bool(item_stores),
        calls_hash="hash" in read and code.co_name != "__hash__",
        keys_written=frozenset(
            _strings(
                tuple(s.argval for at in item_stores if (s := steps[at - 1]).opname == "LOAD_CONST")
            )
        ),
    )
    nested = [code_info(const) for const in code.co_consts if isinstance(const, CodeType)]
    return CodeInfo(*map(_merge, zip(own, *nested, strict=True))) if nested else own


def _merge(values: tuple[Any, ...]) -> Any:
    if isinstance(values[0], frozenset):
        return frozenset().union(*values)
    return tuple(itertools.chain(*values)) if isinstance(values[0], tuple) else any(values)


def looks_names_up(code: CodeType) -> bool:
    return bool(code_info(code).globals & {"globals", "eval", "exec"})


def names_in_text(code: CodeType) -> set[str]:
    """Globals that the code may reach through strings: `eval("f(x)")`, `!echo {x}`, `"a < @x"`."""
    found = code_info(code)
    if looks_names_up(code):
        return set(IDENTIFIER.findall(" ".join(found.strings)))
    fields = []
    if "get_ipython" in found.globals:
        fields += SHELL_FIELD.findall("\n".join(found.strings))
    if found.names & {"query", "eval"}:  # a DataFrame's
        fields += re.findall(r"@\w+", " ".join(found.strings))
    return set(IDENTIFIER.findall(" ".join(fields)))


def names_by_affix(code: CodeType, candidates: Collection[str]) -> set[str]:
    """Those of the candidates that code such as `globals()[f"act_{kind}"]` may put together."""
    if not looks_names_up(code):
        return set()
    found = code_info(code)
    joined = {text for text in found.strings if text.strip("_") not in ("", text)}
    affixes = [text for text in joined | found.looked_up if text not in candidates]
    starts = tuple(text for text in affixes if text.isidentifier() and not text.startswith("_"))
    ends = tuple(text for text in affixes if text.startswith("_") and not text.endswith("_"))
    public = [name for name in list(candidates) if not name.startswith("_")]
    return {name for name in public if name.startswith(starts) or name.endswith(ends)}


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
    return sorted({*names, *names_by_affix(code, function.__globals__)})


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
