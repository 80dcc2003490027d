"""At launch: capturing the function, and all that it needs, into a payload."""

import contextlib
import functools
import io
import itertools
import json
import os
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..store.layout import PayloadPaths, atomic_write, explained_writes
from ..store.records import Record
from . import libraries, settings, sources
from .buffers import DataFile, Digests, Extent
from .bytecode import IDENTIFIER, code_info, leading_imports, looks_names_up
from .config_values import ConfigPacker, Memo
from .definitions import main_namespace
from .diagnosis import shipping_error
from .drift import drift_warnings
from .fingerprint import Fingerprinter
from .manifest import PYTHON, Manifest
from .modules import Snapshot, is_installed, is_local, take_snapshot
from .pickler import CodePickler, Dependencies

_LARGE_CAPTURE = 100 * 10**6  # bytes
# A name that shipped code uses, and what the library then imports in the middle of the job.
_LAZY_IMPORTS = {"torch": ({"optim", "Adam", "AdamW", "SGD", "compile"}, "torch._dynamo")}
Files = dict[str, list[bytes | memoryview]]


@dataclass
class Shipment:
    files: Files = field(default_factory=dict)
    jobs: list[tuple[str, Record]] = field(default_factory=list)  # key and stored config
    fingerprint: dict[str, str] = field(default_factory=dict)
    config_fingerprint: dict[str, str] = field(default_factory=dict)  # of code inside configs
    names: set[str] = field(default_factory=set)  # the notebook globals that shipped code reads
    reads_config: bool = False  # through current_job().config or globals()
    warnings: list[str] = field(default_factory=list)

    @property
    def whole_fingerprint(self) -> dict[str, str]:
        return self.config_fingerprint | self.fingerprint


def write_files(files: Files, payload: PayloadPaths) -> None:
    """Write what is missing. Data that another launch has already stored is linked, not copied."""
    with explained_writes(payload.folder.parent.parent):
        payload.folder.mkdir(parents=True, exist_ok=True)
        for name, chunks in files.items():
            path = payload.folder / name
            is_data = name.endswith(".data")
            for other in payload.namesakes(name) if is_data or path == payload.modules else ():
                with contextlib.suppress(OSError):
                    if is_data or _holds(other, chunks):
                        os.link(other, path)
                        break
            if not path.exists():
                with atomic_write(path) as file:
                    file.writelines(chunks)


def _holds(path: Path, chunks: list[bytes | memoryview]) -> bool:
    return path.stat().st_size == sum(map(len, chunks)) and path.read_bytes() == b"".join(chunks)


def pack_configs(configs: Sequence[Record], payload: PayloadPaths) -> Shipment:
    """Capture more configs for a sweep whose function is already shipped."""
    packer = _Packer(payload, swept=())
    packer.add_configs(configs)
    return packer.finish()


def pack(
    function: Callable[..., object],
    title: str,
    configs: Sequence[Record],
    payload: PayloadPaths,
    env: dict[str, str],
    portable: bool,
    swept: Collection[str] = (),
) -> Shipment:
    """Capture a launch. `swept` globals come from the configs; `portable` is for other machines."""
    packer = _Packer(payload, swept)
    packer.add_function(function, title, configs)
    needed = list(packer.found.modules)  # not what only some configs need
    packer.add_configs(configs)
    snapshot = packer.add_modules(portable)
    packer.add_manifest(snapshot, _imports(needed, function, snapshot), env, portable)
    return packer.finish()


class _Packer:
    """Pickles each part of a payload, and fingerprints it."""

    def __init__(self, payload: PayloadPaths, swept: Collection[str]) -> None:
        self.found = Dependencies()
        self._shipment, self._payload, self._leave_out = Shipment(), payload, swept.__contains__
        self._digests, self._main = Digests(), main_namespace()
        self._fingerprints = Fingerprinter(self._digests, self._leave_out)
        self._data, self._extents = DataFile(self._digests), list[Extent]()
        self._shipped: dict[str, Any] = {}  # the globals that travel with the function
        self._function_memo: Callable[[], Memo] = dict

    def add_function(self, function: object, title: str, configs: Sequence[Record]) -> None:
        stream, collect = io.BytesIO(), self._data.collector(self._extents)
        pickler = CodePickler(stream, self.found, self._leave_out, collect)
        _dump(pickler, title, function)
        named = self._named_by(configs)
        _dump(pickler, "globals()", named)
        self._shipment.files[self._payload.function.name] = [stream.getbuffer()]
        self._add_data(self._data)
        self._shipped = self._globals(self.found.names)
        self._function_memo = pickler.memo.copy

        label = title if self._main.get(title) is function else "the function"
        self._fingerprints.add(label, function)
        self._fingerprints.parts["the function"] = self._fingerprints.parts[label]
        for name, value in named.items():
            self._fingerprints.add(name, value)

    def add_configs(self, configs: Sequence[Record]) -> None:
        function = (self._shipped, self._function_memo)
        packer = ConfigPacker(self._digests, self.found, self._leave_out, *function, self._payload)
        self._shipment.jobs = packer.pack(configs)
        self._shipment.config_fingerprint = packer.fingerprints.parts
        self._shipment.warnings += _size_warnings(packer.fingerprints.sizes)
        self._add_data(packer.data)

    def add_modules(self, portable: bool) -> Snapshot:
        shipped_code = [code_info(function.__code__) for function in self.found.functions]
        snapshot = take_snapshot(self.found.modules, shipped_code, portable)
        self._shipment.files[self._payload.modules.name] = [s for _, s in snapshot.sources.values()]
        for name, code in snapshot.reached.items():
            self._fingerprints.add(f"module {name}", code or snapshot.sources[name][1])
        self._shipment.warnings += drift_warnings(snapshot)
        used = snapshot.names()
        reads_all = bool(used & {"globals", "locals"})
        self._shipment.reads_config = reads_all or {"current_job", "config"} <= used
        return snapshot

    def add_manifest(
        self, snapshot: Snapshot, imports: list[str], env: dict[str, str], portable: bool
    ) -> None:
        values_of, texts, main = settings.read_all(), sources.texts(self.found), self._main
        for library, known in libraries.ALL.items():
            if known.compared_defaults:
                for name, value in values_of.get(library, known.compared_defaults).items():
                    self._fingerprints.add(f"{library} setting {name}", value)
        self._fingerprints.add("env=", sorted(env.items()))
        manifest = Manifest(
            python=PYTHON,
            directory=None if portable else os.getcwd(),
            path=[] if portable else [os.path.abspath(entry) for entry in sys.path],
            argv=sys.argv if "__file__" in main else [""],
            main_file=main.get("__file__"),
            inherited_env=None if portable else dict(os.environ),
            env=env,
            imports=imports,
            likely_imports=_likely_imports(imports, snapshot),
            sets_environment=snapshot.sets_environment(),
            modules=snapshot.index(),
            sources=texts,
            labels=sources.labels(texts),
            class_files=sources.class_files(self.found, texts),
            notebook_names=[name for name in main if name not in self._shipped and name[0] != "_"],
            settings={library: settings.encode(values) for library, values in values_of.items()},
            data=self._data.digest,
            extents=self._extents,
            contents=self._data.contents,
        )
        self._shipment.files[self._payload.manifest.name] = [json.dumps(vars(manifest)).encode()]

    def finish(self) -> Shipment:
        shipment = self._shipment
        shipment.fingerprint, shipment.names = self._fingerprints.parts, self.found.names
        shipment.warnings += [*self.found.warnings, *_size_warnings(self._fingerprints.sizes)]
        return shipment

    def _add_data(self, data: DataFile) -> None:
        if data.chunks:
            self._shipment.files[self._payload.data(data.digest).name] = data.chunks

    def _globals(self, names: Collection[str]) -> dict[str, Any]:
        return {
            n: self._main[n] for n in sorted(names) if n in self._main and not self._leave_out(n)
        }

    def _named_by(self, configs: Sequence[Record]) -> dict[str, Any]:
        """What code such as `globals()[model_name]` may reach through a config's strings."""
        if not any(looks_names_up(each.__code__) for each in self.found.functions):
            return {}
        texts = {value for config in configs for value in config.values() if type(value) is str}
        return self._globals(set(IDENTIFIER.findall(" ".join(texts))))


def _dump(pickler: CodePickler, label: str, value: object) -> None:
    try:
        pickler.dump(value)
    except Exception as error:
        raise shipping_error(label, value, pickler.last_seen, error) from None


def _size_warnings(sizes: dict[str, int]) -> list[str]:
    return [
        f"The jobs capture {name} ({size / 10**6:,.0f} MB). It is written to the store once, and "
        "jobs share its arrays. To avoid that, load it inside the job; if it is a view of a larger "
        "tensor, clone it."
        for name, size in sizes.items()
        if size >= _LARGE_CAPTURE
    ]


def _imports(needed: list[str], function: Any, snapshot: Snapshot) -> list[str]:
    """The installed modules that unpickling imports, and those that the function begins with."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(getattr(function, "_gpujobs_body", function), "__code__", None)
    leading = leading_imports(code) if code else []
    if snapshot.sets_environment():  # a local module may set variables for the imports after it
        leading = list(itertools.takewhile(lambda name: not is_local(name), leading))
    return [name for name in dict.fromkeys([*needed, *leading]) if name and is_installed(name)]


def _likely_imports(imports: list[str], snapshot: Snapshot) -> list[str]:
    packages, used = {name.partition(".")[0] for name in imports}, snapshot.names()
    return [
        lazy for top, (signs, lazy) in _LAZY_IMPORTS.items() if top in packages and used & signs
    ]
