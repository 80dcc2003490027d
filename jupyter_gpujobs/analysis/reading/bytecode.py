"""What code refers to, read from its bytecode, which exists even where the source does not."""

import contextlib
import dis
import functools
import importlib.util
import itertools
import marshal
import os
import re
import struct
import tokenize
import warnings
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from . import annotations

READS = "_gpujobs_reads"  # on a function: the only globals that it needs from the notebook
_IMPORT_OPS = {
    *("RESUME", "NOP", "LOAD_CONST", "LOAD_SMALL_INT", "IMPORT_NAME", "IMPORT_FROM", "POP_TOP"),
    *("STORE_FAST", "STORE_NAME", "STORE_DEREF", "MAKE_CELL", "COPY_FREE_VARS", "SWAP", "ROT_TWO"),
}
_READS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL", "DELETE_NAME"}
_READS_ANY = {"vars", "getattr", "__dict__", "asdict", "dir", "getmembers", "globals", "eval"}
_ITEM_STORES = {"STORE_SUBSCR", "DELETE_SUBSCR"}
_IMPORT, _EXTENDED = dis.opmap["IMPORT_NAME"], dis.EXTENDED_ARG
_IS_CONSTANT = re.compile(
    rb"(?s)(?=\x%02x(.)\x%02x)" % (dis.opmap["LOAD_CONST"], dis.opmap["IS_OP"])
)
IDENTIFIER = re.compile(r"[^\W\d]\w*")
SHELL_FIELD = re.compile(r"\{[^{}]*\}|\$\w+")


class Imported(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


def nested(code: CodeType) -> list[CodeType]:
    """That code, and all the functions and classes within it."""
    found = [code]
    for each in found:
        found += [inner for inner in each.co_consts if type(inner) is CodeType]
    return found


class CodeInfo:
    """What some code, and all that is nested in it, refers to.

    Going through the instructions is slow, and a local package has millions. So that is done on
    demand, and only for code whose names show that it could matter.
    """

    def __init__(self, code: CodeType) -> None:
        self._codes = nested(code)
        self.names = frozenset[str]().union(
            *(each.co_names for each in self._codes)
        )  # attributes too

    def _steps(self, *names: str) -> Iterator[list[dis.Instruction]]:
        """The instructions of each part that has one of the names, or of all."""
        for code in self._codes if not names or self.names.intersection(names) else ():
            if not names or any(name in code.co_names for name in names):
                yield [step for step in dis.get_instructions(code) if step.opcode != _EXTENDED]

    def _arguments(self, operations: Collection[str]) -> frozenset[str]:
        return frozenset(
            s.argval for steps in self._steps() for s in steps if s.opname in operations
        )

    def may_read(self, name: str) -> bool:
        """Whether it may read a variable, an attribute or a key of that name."""
        is_field = any(f".{name}" in text for text in self.strings if "{" in text)
        if is_field or name in self.strings or not self.names.isdisjoint(_READS_ANY):
            return True
        steps = (step for each in self._steps(name) for step in each)
        return any(each.argval == name and "STORE" not in each.opname for each in steps)

    @property
    def imports_by_text(self) -> bool:
        """Whether it may import a module whose name it computes."""
        return bool(self.names & {"import_module", "__import__"})

    @functools.cached_property
    def globals(self) -> frozenset[str]:
        return self._arguments(_READS)

    @functools.cached_property
    def stored(self) -> frozenset[str]:
        """Globals and attributes."""
        return self._arguments({"STORE_GLOBAL", "STORE_ATTR"})

    @functools.cached_property
    def strings(self) -> tuple[str, ...]:
        return tuple(text for code in self._codes for text in _strings(code.co_consts))

    @functools.cached_property
    def looked_up(self) -> frozenset[str]:
        """The texts that are used to look in `globals()`."""
        near = (
            each
            for steps in self._steps("globals")
            for at, step in enumerate(steps)
            if step.argval == "globals"
            for each in steps[max(0, at - 1) : at + 6]
        )
        return frozenset(_strings(tuple(s.argval for s in near if s.opname == "LOAD_CONST")))

    @functools.cached_property
    def compared_by_identity(self) -> list[str]:
        """The texts in tests such as `kind is "relu"`."""
        return [
            text
            for code in self._codes
            for found in _IS_CONSTANT.finditer(code.co_code)
            if not found.start() % 2
            for text in _strings(code.co_consts[found[1][0] :: 256])  # it is an index's last byte
        ]

    @functools.cached_property
    def imports(self) -> tuple[Imported, ...]:
        return tuple(found for code in self._codes for found in _imports(code))

    @functools.cached_property
    def keys_written(self) -> frozenset[str]:
        """Those that may be the environment's."""
        keys = (
            steps[at - 1]
            for steps in self._steps("environ")
            for at, step in enumerate(steps)
            if step.opname in _ITEM_STORES
        )
        return frozenset(_strings(tuple(s.argval for s in keys if s.opname == "LOAD_CONST")))

    @functools.cached_property
    def sets_environment(self) -> bool:
        writes = {"update", "setdefault", "pop"}
        steps = (step for each in self._steps("environ") for step in each)
        return bool(self.names & {"putenv", "load_dotenv"}) or any(
            s.opname in _ITEM_STORES or (type(s.argval) is str and s.argval in writes)
            for s in steps
        )

    @functools.cached_property
    def calls_hash(self) -> bool:
        codes = (c for c in self._codes if "hash" in c.co_names and c.co_name != "__hash__")
        steps = (step for code in codes for step in dis.get_instructions(code))
        return any(step.opname in _READS and step.argval == "hash" for step in steps)


code_info = functools.lru_cache(maxsize=4096)(CodeInfo)


def _imports(code: CodeType) -> Iterator[Imported]:
    """Each import comes straight after its two constants."""
    operations, arguments = code.co_code[::2], code.co_code[1::2]
    at = -1
    while (at := operations.find(_IMPORT, at + 1)) >= 0:
        found, back = list[Any](), at
        for _ in range(3):
            operation, number, shift = dis.opname[operations[back]], arguments[back], 8
            while (back := back - 1) >= 0 and operations[back] == _EXTENDED:
                number, shift = number | arguments[back] << shift, shift + 8
            found.append(code.co_consts[number] if operation == "LOAD_CONST" else number)
        yield Imported(code.co_names[found[0]], found[2], found[1] or ())


def imported(imports: Iterable[Imported], package: str) -> Iterator[str]:
    """The modules that those statements, in that package, may import."""
    for module, level, names in imports:
        with contextlib.suppress(ImportError):
            base = importlib.util.resolve_name("." * level + module, package)
            yield from (base, *(f"{base}.{name}" for name in names))


@functools.lru_cache(maxsize=4096)
def compiled(source: bytes, path: str) -> CodeType | None:
    """A file's code, from Python's own cache if that was written after the file."""
    with contextlib.suppress(OSError, ValueError, EOFError):
        cached, now = importlib.util.cache_from_source(path), os.stat(path)
        header = cache_header(now.st_mtime, len(source))
        if os.stat(cached).st_mtime_ns > max(now.st_mtime_ns, now.st_ctime_ns):
            with open(cached, "rb") as file:
                if file.read(16) == importlib.util.MAGIC_NUMBER + header:
                    return marshal.loads(file.read())  # type: ignore[no-any-return]
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(source, path, "exec", dont_inherit=True)
    return None  # the job that imports it will show why


def cache_header(time: float, size: int) -> bytes:
    """What follows the magic number in the `.pyc` of a file with that time and size."""
    return struct.pack("<III", 0, int(time) % 2**32, size % 2**32)


def looks_names_up(code: CodeType) -> bool:
    return bool(code_info(code).globals & {"globals", "eval", "exec"})


def names_in_code(texts: Collection[str]) -> set[str]:
    """The names in texts that may be run, and in the scripts that they name."""
    found = set(IDENTIFIER.findall(" ".join(texts)))
    for path in (each for each in texts if each.endswith(".py")):
        with contextlib.suppress(OSError, ValueError, SyntaxError), tokenize.open(path) as file:
            found.update(IDENTIFIER.findall(file.read()))
    return found


def names_in_text(code: CodeType) -> set[str]:
    """Globals that the code may reach through strings: `eval("f(x)")`, `!echo {x}`, `"a < @x"`."""
    found = code_info(code)
    if looks_names_up(code):
        return names_in_code(found.strings)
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


def leading_imports(code: CodeType) -> tuple[list[Imported], bool]:
    """What the code imports before it does anything else, and whether it does nothing else."""
    count = 0
    for step in dis.get_instructions(code):
        if step.opname not in _IMPORT_OPS:
            return list(itertools.islice(_imports(code), count)), step.opname.startswith("RETURN")
        count += step.opcode == _IMPORT
    return [], False


def _strings(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings(constant)
