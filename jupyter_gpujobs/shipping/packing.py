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

from ..analysis.reading.bytecode import IDENTIFIER, code_info, leading_imports, looks_names_up
from ..store.layout import PayloadPaths, atomic_write, explained_writes
from ..store.records import Record
from ..store.versions import KNOWS_STRICT
from . import libraries, settings, surroundings
from .cargo import Cargo, PackAgain
from .definitions import sources
from .definitions.loading import main_namespace
from .fingerprint import Fingerprinter
from .libraries.library import Values
from .manifest import PYTHON, Manifest
from .modules import scripts
from .modules.freezing import Snapshot, is_installed, is_local, take_snapshot
from .modules.index import ModuleIndex
from .modules.owners import OwnedPickler, Owners
from .prelude import Prelude
from .steps import START
from .values.buffers import DataFile, Digests, Extent, copying_once
from .values.config_values import ConfigPacker, Function
from .values.diagnosis import ShippingError, shipping_error
from .values.pickler import Dependencies

_LARGE_CAPTURE = 100 * 10**6  # bytes
# A name that shipped code uses, and what the library then imports in the middle of the job.
LAZY_IMPORTS = {"torch": ({"optim", "Adam", "AdamW", "SGD", "compile"}, "torch._dynamo")}
Files = dict[str, list[bytes | memoryview]]


@dataclass
class Shipment:
    files: Files = field(default_factory=dict)
    jobs: list[tuple[str, Record]] = field(default_factory=list)  # key and stored config
    fingerprint: dict[str, str] = field(default_factory=dict)
    config_fingerprint: dict[str, str] = field(default_factory=dict)  # of code inside configs
    names: set[str] = field(default_factory=set)  # the notebook globals that shipped code reads
    mentions: set[str] = field(default_factory=set)  # every name and text in its code and modules
    warnings: list[str] = field(default_factory=list)
    source: dict[str, str] = field(default_factory=dict)  # by cell or file, for people to read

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


@copying_once()
def pack_configs(configs: Sequence[Record], payload: PayloadPaths) -> Shipment:
    """Capture more configs for a sweep whose function is already shipped."""
    shipment, found = Shipment(), Dependencies()
    packer = ConfigPacker(
        Digests(), found, lambda: Owners(ModuleIndex(with_local=True)), Function(), payload
    )
    shipment.jobs = packer.pack(configs)
    _add_configs(shipment, packer, payload)
    shipment.warnings += found.warnings
    return shipment


@copying_once()
def pack(
    title: str,
    configs: Sequence[Record],
    payload: PayloadPaths,
    env: dict[str, str],
    portable: bool,
    function: Callable[..., object],
    prelude: Prelude,
) -> Shipment:
    """Capture a launch. `portable` is for other machines."""
    cargo, digests = Cargo(configs, prelude), Digests()
    while True:
        packer = _Packer(payload, cargo, digests, portable)
        try:
            with contextlib.suppress(PackAgain):
                packer.pickle(function, title, configs)
                return packer.finish(function, title, env)
        except ShippingError as error:
            error.names = packer.found.names
            raise


class _Packer:
    """Pickles each part of a payload, and fingerprints it."""

    def __init__(
        self, payload: PayloadPaths, cargo: Cargo, digests: Digests, portable: bool
    ) -> None:
        self._payload, self._cargo, self._digests, self._portable = (
            payload,
            cargo,
            digests,
            portable,
        )
        self._shipment, self.found, self._main = Shipment(), Dependencies(), main_namespace()
        self._data, self._extents, self._stream = DataFile(digests), list[Extent](), io.BytesIO()
        collect = self._data.collector(self._extents)
        self._pickler = OwnedPickler(
            cargo.owners, self._stream, self.found, cargo.leaves_out, collect
        )

    def pickle(self, function: object, title: str, configs: Sequence[Record]) -> None:
        """Pickle the launch, and raise `PackAgain` if it turns out to need more of the kernel."""
        cargo, found, pickler = self._cargo, self.found, self._pickler
        self._prelude = cargo.write(pickler, self._dump)
        self._dump(title, function)
        self._named = self._named_by(configs) | cargo.more_globals()
        start = {START: cargo.prelude.start} if cargo.prelude.start else {}
        self._dump("globals()", self._named | start)
        self._shipped = self._globals(found.names)
        self._needed = list(found.modules)  # not what only some configs need

        loaded = Function(
            self._shipped, pickler.memo.copy, pickler.met, cargo.leaves_out, cargo.early_keys
        )
        self._configs = ConfigPacker(
            self._digests, found, lambda: cargo.owners, loaded, self._payload
        )
        self._shipment.jobs = self._configs.pack(configs)

        code = [code_info(each.__code__) for each in found.functions]
        self._snapshot = take_snapshot([*found.modules, *cargo.imports], code, self._portable)
        if cargo.extend(pickler, self._snapshot, self._configs.module_objects):
            raise PackAgain

    def finish(self, function: object, title: str, env: dict[str, str]) -> Shipment:
        shipment, payload, snapshot = self._shipment, self._payload, self._snapshot
        values_of = settings.read_all()
        given = (value for config in self._cargo.configs for value in config.values())
        self._scripts = scripts.find(snapshot.named, itertools.chain(given, self._shipped.values()))
        parts = self._fingerprint(function, title, env, values_of)
        shipment.fingerprint, shipment.names = parts.parts | KNOWS_STRICT, self.found.names
        manifest = self._manifest(function, env, values_of)
        files = dict(snapshot.sources[name] for name in snapshot.reached) | self._scripts.files
        shipment.source = sources.for_reading(manifest, files)
        shipment.files = {
            payload.function.name: [self._stream.getbuffer()],
            payload.modules.name: [
                *(source for _, source in snapshot.sources.values()),
                *self._scripts.files.values(),
            ],
        }
        _add_data(shipment, self._data, payload)
        _add_configs(shipment, self._configs, payload)
        shipment.files[payload.manifest.name] = [json.dumps(vars(manifest)).encode()]
        code = [*snapshot.named, *self._scripts.code_info()]
        shipment.mentions = {each for found in code for each in (*found.names, *found.strings)}
        shipment.warnings += [
            *self._cargo.notices(snapshot, env),
            *surroundings.notices(snapshot, env, self._portable),
            # A cell's job is meant to draw what the notebook would.
            *(
                text
                for text in self.found.warnings
                if not (self._cargo.prelude.is_cell and "random generator" in text)
            ),
            *_size_warnings(parts.sizes),
        ]
        return shipment

    def _fingerprint(
        self, function: object, title: str, env: dict[str, str], values_of: dict[str, Values]
    ) -> Fingerprinter:
        cargo, snapshot = self._cargo, self._snapshot
        parts = Fingerprinter(self._digests, cargo.leaves_out, cargo.owners.named)
        label = title if self._main.get(title) is function else "the function"
        parts.add(label, function)
        parts.parts["the function"] = parts.parts[label]
        for name, value in self._named.items():
            parts.add(name, value)
        for name in surroundings.absent_globals(self.found.functions):
            if not cargo.leaves_out(name):
                parts.parts[name] = "absent"
        for path, source in self._scripts.named.items():
            parts.add(f"script {path}", source)
        reached = {k: code or snapshot.sources[k][1] for k, code in snapshot.reached.items()}
        for name, code in (self._scripts.imported | reached).items():
            parts.add(f"module {name}", code)
        for library, known in libraries.ALL.items():
            for name, default in known.compared_defaults.items():
                parts.add(
                    f"{library} setting {name}", values_of.get(library, {}).get(name, default)
                )
            for name in known.compared(values_of.get(library, {})):
                parts.add_strict(f"{library} setting {name}", None)
        parts.add("env=", sorted(env.items()))
        if not self._portable:
            for name, value in surroundings.environment_read(snapshot, env).items():
                parts.add_strict(f"the environment variable {name}", value)
        packages = [
            {n.partition(".")[0] for n in each if n} for each in (self.found.modules, self._needed)
        ]
        cargo.fingerprint(parts, for_configs_only=packages[0] - packages[1])
        return parts

    def _manifest(
        self, function: object, env: dict[str, str], values_of: dict[str, Values]
    ) -> Manifest:
        cargo, snapshot, main, portable = self._cargo, self._snapshot, self._main, self._portable
        first = next((step.code for step in cargo.prelude.steps), function)
        imports = _imports([*self._needed, *cargo.imports], first, snapshot)
        texts = sources.texts(self.found)
        frozen, offset = {}, sum(len(source) for _, source in snapshot.sources.values())
        for path, source in self._scripts.files.items():
            frozen[os.path.relpath(path) if portable else path] = offset, len(source)
            offset += len(source)
        return Manifest(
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
            first_imports=cargo.imports,
            prelude=self._prelude,
            later_imports=cargo.later_imports(),
            later_changes=cargo.later_changes(portable),
            scripts=frozen,
            prepares_imports=bool(cargo.prelude.effects) or _prepares_imports(snapshot),
        )

    def _dump(self, label: str, value: object) -> None:
        try:
            self._pickler.dump(value)
        except Exception as error:
            raise shipping_error(label, value, self._pickler.last_seen, error) from None

    def _globals(self, names: Collection[str]) -> dict[str, Any]:
        present = sorted(name for name in names if name in self._main)
        return {name: self._main[name] for name in present if not self._cargo.leaves_out(name)}

    def _named_by(self, configs: Sequence[Record]) -> dict[str, Any]:
        """What code such as `globals()[model_name]` may reach through a config's strings."""
        if not any(looks_names_up(each.__code__) for each in self.found.functions):
            return {}
        texts = {value for config in configs for value in config.values() if type(value) is str}
        return self._globals(set(IDENTIFIER.findall(" ".join(texts))))


def _add_configs(shipment: Shipment, packer: ConfigPacker, payload: PayloadPaths) -> None:
    shipment.config_fingerprint = packer.fingerprints.parts
    shipment.warnings += _size_warnings(packer.fingerprints.sizes)
    _add_data(shipment, packer.data, payload)


def _add_data(shipment: Shipment, data: DataFile, payload: PayloadPaths) -> None:
    if data.chunks:
        shipment.files[payload.data(data.digest).name] = data.chunks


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


def _prepares_imports(snapshot: Snapshot) -> bool:
    hooks = {"modules", "meta_path", "path"}
    edits = (found for found in snapshot.code_info if "sys" in found.names and found.names & hooks)
    return snapshot.sets_environment() or any(True for _ in edits)


def _likely_imports(imports: list[str], snapshot: Snapshot) -> list[str]:
    packages, used = {name.partition(".")[0] for name in imports}, snapshot.names()
    return [lazy for top, (signs, lazy) in LAZY_IMPORTS.items() if top in packages and used & signs]
