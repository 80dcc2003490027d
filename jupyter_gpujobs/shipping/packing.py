"""At launch: capturing the function, and all that it needs, into a payload."""

import contextlib
import functools
import hashlib
import inspect
import io
import json
import linecache
import os
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..store.layout import PayloadPaths, appearing, explained_writes
from ..store.records import Record
from . import settings
from .buffers import DataFile, Digests, Extent
from .bytecode import IDENTIFIER, facts, leading_imports, looks_names_up
from .definitions import main_namespace
from .diagnosis import unshippable
from .fingerprint import Fingerprinter
from .manifest import Manifest
from .modules import is_installed, is_installed_path, take_snapshot
from .pickler import CodePickler, Findings
from .values import ConfigPacker

_WORTH_NAMING = 100 * 10**6  # bytes
# A name that shipped code uses, and what the library then imports in the middle of the job.
_LAZY_IMPORTS = {"torch": (("optim", "Adam", "AdamW", "SGD", "compile"), "torch._dynamo")}
Files = dict[str, list[bytes | memoryview]]


@dataclass
class Shipment:
    files: Files = field(default_factory=dict)
    jobs: list[tuple[str, Record]] = field(
        default_factory=list
    )  # each config's key and stored form
    fingerprint: dict[str, str] = field(default_factory=dict)
    config_fingerprint: dict[str, str] = field(default_factory=dict)  # of code inside configs
    names: set[str] = field(default_factory=set)  # the notebook globals that shipped code reads
    reads_config: bool = False  # through current_job().config or globals()
    warnings: list[str] = field(default_factory=list)


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def write_files(files: Files, payload: PayloadPaths) -> None:
    """Write what is missing. Data that another launch has already stored is linked, not copied."""
    with explained_writes(payload.folder.parent.parent):
        payload.folder.mkdir(parents=True, exist_ok=True)
        for name, chunks in files.items():
            path = payload.folder / name
            for twin in payload.twins(name):
                with contextlib.suppress(OSError):
                    os.link(twin, path)
                    break
            if not path.exists():
                with appearing(path) as file:
                    file.writelines(chunks)


def pack_configs(configs: Sequence[Record], payload: PayloadPaths) -> Shipment:
    """For a sweep whose function is already shipped."""
    shipment, digests, findings = Shipment(), Digests(), Findings()
    _add_configs(shipment, configs, payload, digests, findings, lambda name: False, {})
    shipment.warnings += findings.warnings
    return shipment


def pack(
    function: Callable[..., object],
    title: str,
    configs: Sequence[Record],
    payload: PayloadPaths,
    *,
    env: dict[str, str],
    portable: bool,
    swept: Collection[str] = (),
) -> Shipment:
    """`swept` globals come from each job's config. A `portable` payload is for other machines."""
    shipment, digests, findings, main = Shipment(), Digests(), Findings(), main_namespace()
    leave_out = swept.__contains__
    stream, data, extents = io.BytesIO(), DataFile(digests), list[Extent]()
    pickler = CodePickler(stream, findings, leave_out, data.collector(extents))
    _dump(pickler, title, function)
    named = {}
    if any(looks_names_up(each.__code__) for each in findings.functions):  # globals()[model_name]
        texts = {value for config in configs for value in config.values() if type(value) is str}
        words = sorted(set(IDENTIFIER.findall(" ".join(texts))))
        named = {word: main[word] for word in words if word in main and not leave_out(word)}
    _dump(pickler, "globals()", named)
    needed = [*findings.modules, *_leading_imports(function)]

    prints = Fingerprinter(digests, leave_out)
    prints.add("the function" if main.get(title) is not function else title, function)
    prints.parts["the function"] = prints.parts.get("the function") or prints.parts[title]
    for name, value in named.items():
        prints.add(name, value)
    shipped = {name: main[name] for name in findings.names if name in main and not leave_out(name)}
    _add_configs(shipment, configs, payload, digests, findings, leave_out, shipped)

    snapshot = take_snapshot(findings.modules, [facts(f.__code__) for f in findings.functions])
    for name, code in snapshot.reached.items():
        prints.add(f"module {name}", code or snapshot.sources[name][1])
    libraries = settings.read_all()
    for library in settings.AFFECT_RESULTS:
        for name, value in libraries.get(library, {}).items():
            prints.add(f"{library} setting {name}", value)
    prints.add("env=", sorted(env.items()))

    modules, offset = {}, 0
    for name, (path, source) in snapshot.sources.items():
        modules[name] = (path, offset, len(source))
        offset += len(source)
    imports = [name for name in dict.fromkeys(needed) if name and is_installed(name)]
    used = {name for found in snapshot.facts for name in found.names}
    code_parts = [
        part for name, part in prints.parts.items() if name.startswith(("module ", "env="))
    ]
    code_parts += [
        each.__code__.co_code.hex() + repr(each.__code__.co_names) for each in findings.functions
    ]
    sources = _sources(findings)
    manifest = Manifest(
        python=python_version(),
        directory=None if portable else os.getcwd(),
        path=[] if portable else [os.path.abspath(entry) for entry in sys.path],
        argv=sys.argv if "__file__" in main else [""],
        main_file=main.get("__file__"),
        inherited_env=None if portable else dict(os.environ),
        env=env,
        imports=imports,
        likely_imports=[
            lazy
            for package, (signs, lazy) in _LAZY_IMPORTS.items()
            if any(name.partition(".")[0] == package for name in imports) and used & {*signs}
        ],
        sets_environment=any(found.sets_environment for found in snapshot.facts),
        code_digest=hashlib.sha256(repr((sys.prefix, imports, code_parts)).encode()).hexdigest()[
            :24
        ],
        modules=modules,
        sources=sources,
        labels=_labels(sources),
        class_files=_class_files(findings, sources),
        notebook_names=[name for name in main if name not in shipped and name[0] != "_"],
        settings={library: settings.encode(values) for library, values in libraries.items()},
        data=data.digest,
        extents=extents,
        contents=data.contents,
    )
    shipment.files |= {
        payload.function.name: [stream.getbuffer()],
        payload.modules.name: [source for _, source in snapshot.sources.values()],
        payload.manifest.name: [json.dumps(vars(manifest)).encode()],
    }
    if data.chunks:
        shipment.files[payload.data(data.digest).name] = data.chunks
    shipment.fingerprint, shipment.names = prints.parts, findings.names
    shipment.reads_config = {"current_job", "config"} <= used or bool(used & {"globals", "locals"})
    shipment.warnings += [*findings.warnings, *_size_warnings(prints.sizes)]
    return shipment


def _dump(pickler: CodePickler, label: str, value: object) -> None:
    try:
        pickler.dump(value)
    except Exception as error:
        raise unshippable(label, value, pickler.last_seen, error) from None


def _add_configs(
    shipment: Shipment,
    configs: Sequence[Record],
    payload: PayloadPaths,
    digests: Digests,
    findings: Findings,
    leave_out: Callable[[str], bool],
    shipped: dict[str, Any],
) -> None:
    packer = ConfigPacker(digests, findings, leave_out, shipped)
    shipment.jobs = packer.pack(configs)
    shipment.config_fingerprint = packer.prints.parts
    shipment.warnings += _size_warnings(packer.prints.sizes)
    if packer.data.chunks:
        shipment.files[payload.data(packer.data.digest).name] = packer.data.chunks


def _size_warnings(sizes: dict[str, int]) -> list[str]:
    return [
        f"The jobs capture {name} ({size / 10**6:,.0f} MB). It is written to the store once, and "
        "jobs share its arrays. To avoid that, load it inside the job; if it is a view of a larger "
        "tensor, clone it."
        for name, size in sizes.items()
        if size >= _WORTH_NAMING
    ]


def _leading_imports(function: Any) -> list[str]:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(getattr(function, "_gpujobs_body", function), "__code__", None)
    return leading_imports(code) if code else []


def _sources(findings: Findings) -> dict[str, str]:
    names = {function.__code__.co_filename for function in findings.functions}
    for cls in findings.classes:  # one without methods has no code to say where it came from
        definition = re.compile(rf"\s*class {re.escape(cls.__name__)}\b")
        cells = [name for name, entry in list(linecache.cache.items()) if entry[1:2] == (None,)]
        matches = (n for n in reversed(cells) if any(map(definition.match, linecache.getlines(n))))
        names.add(next(matches, main_namespace().get("__file__") or ""))
    texts = {
        name: "".join(linecache.getlines(name)) for name in names if not is_installed_path(name)
    }
    return {name: text for name, text in texts.items() if text}


def _class_files(findings: Findings, sources: dict[str, str]) -> dict[str, str]:
    files = {}
    for name, text in sources.items():
        files |= dict.fromkeys(re.findall(r"^class (\w+)", text, re.MULTILINE), name)
    for cls in findings.classes:
        for method in filter(inspect.isfunction, vars(cls).values()):
            if f"class {cls.__name__}" in sources.get(method.__code__.co_filename, ""):
                files[cls.__qualname__] = method.__code__.co_filename
    return files


def _labels(sources: dict[str, str]) -> dict[str, str]:
    ipython = sys.modules.get("IPython")
    compiler = getattr(ipython and ipython.get_ipython(), "compile", None)
    describe = getattr(compiler, "format_code_name", lambda name: None)
    return {name: " ".join(label) for name in sources if (label := describe(name))}
