"""At launch: capturing the function, and all that it needs, into a payload.

What a job needs shows only as its code is pickled. So a draft comes first, which is completed with
what it calls for, and the stream is then written again if that has added to it.
"""

import contextlib
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

from .. import secrets
from ..analysis.modules.history import Actor
from ..analysis.reading.bytecode import code_info, leading_imports
from ..analysis.reading.syntax import root
from ..store.layout import PayloadPaths, atomic_write, explained_writes
from ..store.patterns import NamedPaths
from ..store.records import AnyDict
from ..store.versions import KNOWS_STRICT
from ..wording import listed
from . import captured, colab, paths, settings, surroundings
from .definitions import sources
from .definitions.loading import main_namespace
from .fingerprint import Fingerprinter
from .libraries.library import Values
from .manifest import PYTHON, Manifest
from .modules import scripts
from .modules.freezing import Frozen, is_installed, is_local
from .modules.index import ModuleIndex
from .modules.owners import Owners, is_mutable
from .modules.state import ModuleState
from .prelude import Prelude
from .progress import doing
from .stream import Inputs, PickleStream
from .values import maps, shared_memory
from .values.buffers import DataFile, Digests, copying_once
from .values.config_values import ConfigPacker, Function
from .values.diagnosis import ShippingError
from .values.parts import MAY_TRAIN, ties
from .values.pickler import Dependencies
from .values.probe import probe

# A name that shipped code uses, and what the library then imports in the middle of the job.
LAZY_IMPORTS = {"torch": ({"optim", "Adam", "AdamW", "SGD", "compile"}, "torch._dynamo")}
_OVERRULED = "NOTEBOOKS_"  # begins the name of a secret that `env=` gives another value
Files = dict[str, list[bytes | memoryview]]


@dataclass
class Shipment:
    files: Files = field(default_factory=dict)
    jobs: list[tuple[str, AnyDict]] = field(default_factory=list)  # key and stored config
    fingerprint: dict[str, str] = field(default_factory=dict)
    config_fingerprint: dict[str, str] = field(default_factory=dict)  # of code inside configs
    names: set[str] = field(default_factory=set)  # the notebook globals that shipped code reads
    mentions: set[str] = field(default_factory=set)  # every name and text in its code and modules
    paths: NamedPaths = field(default_factory=NamedPaths)
    maps: list[str] = field(default_factory=list)  # the files of writable memory maps
    warnings: list[str] = field(default_factory=list)
    source: dict[str, str] = field(default_factory=dict)  # by cell or file, for people to read
    values: dict[str, str] = field(default_factory=dict)  # what was captured, in a few words each
    # The statements that a job must run too. If there are any, nothing else has been packed.
    to_run_again: set[Actor] = field(default_factory=set)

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
def pack_configs(configs: Sequence[AnyDict], payload: PayloadPaths) -> Shipment:
    """Capture more configs for a sweep whose function is already shipped."""
    shipment = Shipment()
    packer = ConfigPacker(Digests(), Dependencies(), Owners(ModuleIndex()), Function(), payload)
    with secrets.hiding(secrets.given.get(payload.folder.name, {})):
        shipment.jobs = packer.pack(configs)
    _add_configs(shipment, packer, payload)
    return shipment


@copying_once()
def pack(
    title: str,
    configs: Sequence[AnyDict],
    payload: PayloadPaths,
    env: dict[str, str],
    portable: bool,
    function: Callable[..., object],
    prelude: Prelude,
) -> Shipment:
    """Capture a launch. `portable` is for other machines."""
    overruled = secrets.Secrets().variables & env.keys()
    env = env | {_OVERRULED + k: os.environ[k] for k in overruled if env[k] != os.environ[k]}
    with secrets.hiding(env) as found:
        secrets.given[payload.folder.name] = {k: env[k] for k in found.variables & env.keys()}
        doing("Looking at the modules")
        inputs, digests = Inputs(title, function, configs, prelude, ModuleState(prelude)), Digests()
        doing("Pickling the code and its data")
        draft = PickleStream(inputs, payload, digests)
        doing("Reading your modules")
        frozen, has_grown = _complete(inputs, draft, portable)
        if again := inputs.modules.to_run_again(frozen, draft.found):
            return Shipment(names=draft.found.names, to_run_again=again)
        doing("Pickling the code and its data")
        stream = PickleStream(inputs, payload, digests) if has_grown else draft
        doing("Taking the fingerprints that a resume compares")
        env = surroundings.for_a_cluster(frozen, prelude.settings) | env if portable else env
        return _Packed(inputs, stream, frozen, env, portable, found).shipment(payload, digests)


def _complete(inputs: Inputs, draft: PickleStream, portable: bool) -> tuple[Frozen, bool]:
    """Add to the inputs what the draft turns out to need. Returns whether that changes the stream."""
    modules, found, main, has_grown = inputs.modules, draft.found, main_namespace(), False
    frozen = Frozen(portable)
    while True:
        before = len(found.modules), len(found.functions), len(modules.imports.wanted)
        code = [code_info(each.__code__) for each in found.functions]
        frozen.add([*found.modules, *modules.imports.names()], code)
        for update in modules.take_on(found, frozen, _first_imports(inputs, draft, frozen)):
            draft.dump(str(update.place), update)
            has_grown = True
        if any("__subclasses__" in each.names for each in frozen.named):
            inputs.subclasses = _subclasses(inputs)
            draft.dump("a subclass", inputs.subclasses)
        if before == (len(found.modules), len(found.functions), len(modules.imports.wanted)):
            break
    if tables := modules.owners.index.long_tables(frozen.reached):
        sent = {key for key, (_, obj) in draft.pickler.memo.copy().items() if is_mutable(type(obj))}
        inputs.tables = [each for each in tables if not sent.isdisjoint(map(id, _items(each)))]
        draft.dump("a module's table", inputs.tables)
    if inputs.prelude.steps:
        inputs.held = draft.pickler.filled | draft.configs.filled
    values = [main.get(name) for name in found.names if not inputs.leaves_out(name)]
    modules.owners.views |= shared_memory.ties(draft.pickler.sharers, values, not portable)
    modules.owners.views |= shared_memory.followers(draft.pickler.sharers, draft.pickler.memo.copy)
    modules.owners.views |= _tied_parts(draft, frozen)
    modules.owners.tie_namespaces(values)
    if any("id" in each.names for each in frozen.named):
        modules.owners.tie_ids(draft.pickler)
    modules.owners.tie_texts(text for each in frozen.named for text in each.compared_by_identity)
    has_imports = inputs.prelude.steps and modules.imports.wanted
    tied = modules.owners.views or modules.owners.by_id or modules.owners.scopes
    has_objects = inputs.subclasses or inputs.tables or inputs.held or modules.owners.interned
    return frozen, has_grown or bool(has_objects or tied or has_imports)


def _items(table: Any) -> Any:
    return table.values() if type(table) is dict else table


def _tied_parts(draft: PickleStream, frozen: Frozen) -> dict[int, Any]:
    tied, apart = ties(draft.pickler.archives)
    if not (apart and any(map(MAY_TRAIN.search, frozen.names()))):
        return tied
    held = {k: probe(v, keep_inside=True).inside for k, v in draft.shipped.items()}
    names = sorted(name for name, inside in held.items() if apart & inside.keys())
    where = listed(names or ["the function"])
    problem = f"The models in {where} share layers, and copies would not."
    error = ShippingError(f"{problem} Build them inside the job.")
    error.problem, error.to_make, error.names = problem, names, draft.found.names
    raise error


def _subclasses(inputs: Inputs) -> dict[str, type]:
    return {
        name: value
        for name, value in main_namespace().items()
        if isinstance(value, type) and value.__module__ == "__main__"
        if not inputs.leaves_out(name)
        if any(b.__module__ == "__main__" or is_local(b.__module__) for b in value.__bases__)
    }


def _first_imports(inputs: Inputs, stream: PickleStream, frozen: Frozen) -> list[str]:
    """The installed modules that unpickling imports, and those that the job's code begins with."""
    first: Any = next((step.code for step in inputs.prelude.steps), inputs.function)
    while isinstance(first, functools.partial):
        first = first.func
    code = getattr(getattr(first, "_gpujobs_body", first), "__code__", None)
    leading = [each.module for each in leading_imports(code)[0] if not each.level] if code else []
    if frozen.sets_environment():  # a local module may set variables for the imports after it
        leading = list(itertools.takewhile(lambda name: not is_local(name), leading))
    named = [*stream.needed, *frozen.submodules_named(stream.found.modules), *leading]
    return [name for name in dict.fromkeys(named) if name and is_installed(name)]


@dataclass
class _Packed:
    """The last pass: the files, the manifest and the fingerprint of what has been pickled."""

    inputs: Inputs
    stream: PickleStream
    frozen: Frozen
    env: dict[str, str]
    portable: bool
    secrets: secrets.Secrets

    def shipment(self, payload: PayloadPaths, digests: Digests) -> Shipment:
        stream, frozen = self.stream, self.frozen
        given = (value for config in self.inputs.configs for value in config.values())
        commands = scripts.find(frozen.named, itertools.chain(given, stream.shipped.values()))
        shipment = Shipment(jobs=stream.jobs, names=stream.found.names)
        code = [*frozen.named, *commands.code_info()]
        shipment.mentions = {each for found in code for each in (*found.names, *found.strings)}
        values_of = settings.for_jobs(shipment.mentions | self.inputs.modules.beneath)
        for (library, name), value in self.inputs.prelude.settings.items():
            values_of.get(library, {})[name] = value
        shipment.fingerprint = self._fingerprint(digests, commands, values_of) | KNOWS_STRICT
        files = dict(frozen.sources[name] for name in frozen.reached) | commands.files
        hidden = self.secrets.hidden
        frozen.sources = {k: (path, hidden(text)) for k, (path, text) in frozen.sources.items()}
        commands.files = {path: hidden(text) for path, text in commands.files.items()}
        manifest = self._manifest(commands, values_of)
        if manifest.inherited_env is not None:
            imported = (each[0] for found in code for each in found.imports)
            vault = colab.secrets_for(itertools.chain(manifest.imports, imported))
            secrets.given[payload.folder.name] = vault | secrets.given[payload.folder.name]
            manifest.inherited_env |= {
                k: secrets.Secrets(vault).hidden(v) for k, v in vault.items()
            }
        shipment.maps = [*map(os.path.realpath, stream.found.maps)]
        shipment.source = sources.for_reading(manifest, files)
        shipment.values = captured.described(self._captured())
        shipment.paths = paths.named(stream, self.inputs.function, manifest.sources, files)
        manifest.paths = {
            name: [each for each in value if not self.secrets.occur_in(each)]
            if type(value) is list
            else value
            for name, value in vars(shipment.paths).items()
        }
        texts = [*(source for _, source in frozen.sources.values()), *commands.files.values()]
        shipment.files = {payload.function.name: [stream.file.getbuffer()]}
        shipment.files[payload.modules.name] = [*texts]
        _add_data(shipment, stream.data, payload)
        _add_configs(shipment, stream.configs, payload)
        named = shipment.mentions.union(
            *(re.findall(r"\$\{?(\w+)", each) for each in shipment.mentions if "$" in each)
        )
        read = self.env.keys() | (set() if self.portable else named)
        manifest.needed_secrets = sorted(self.secrets.variables & read)
        shipment.files[payload.manifest.name] = [manifest.encode(self.secrets)]
        shipment.warnings += surroundings.notices(frozen, self.env, self.portable)
        return shipment

    def _captured(self) -> AnyDict:
        prelude, read = self.inputs.prelude, surroundings.environment_read(self.frozen, self.env)
        found = {k: v for step in prelude.steps for k, v in step.before.items()}
        found |= self.stream.shipped | prelude.given
        if type(self.inputs.function) is FunctionType:
            found[self.inputs.title] = self.inputs.function
        return found | {f"os.environ[{k!r}]": v for k, v in (read | self.env).items()}

    def _fingerprint(
        self, digests: Digests, commands: scripts.Scripts, values_of: dict[str, Values]
    ) -> dict[str, str]:
        inputs, stream, frozen = self.inputs, self.stream, self.frozen
        parts = Fingerprinter(digests, inputs.leaves_out, inputs.modules.owners.named)
        is_named = main_namespace().get(inputs.title) is inputs.function
        parts.add(label := inputs.title if is_named else "the function", inputs.function)
        parts.parts["the function"] = parts.parts[label]
        for name, value in stream.named.items():
            parts.add(name, value)
        for name in surroundings.absent_globals(stream.found.functions):
            if not inputs.leaves_out(name):
                parts.parts[name] = "absent"
        for path, source in commands.named.items():
            parts.add(f"script {path}", source)
        reached = {k: code or frozen.sources[k][1] for k, code in frozen.reached.items()}
        for name, code in (commands.imported | reached).items():
            parts.add_module(f"module {name}", code)
        settings.fingerprint(parts, values_of)
        parts.add(
            "env=", sorted(each for each in self.env.items() if not each[0].startswith(_OVERRULED))
        )
        if not self.portable:
            for name, value in surroundings.environment_read(frozen, self.env).items():
                parts.add_strict(f"the environment variable {name}", value)
        every = {root(name) for name in stream.found.modules if name}
        needed = {root(name) for name in stream.needed if name}
        inputs.modules.fingerprint(parts, for_configs_only=every - needed)
        for name, (value, is_strict) in inputs.prelude.compared.items():
            (parts.add_strict if is_strict else parts.add)(name, value)
        return parts.parts

    def _manifest(self, commands: scripts.Scripts, values_of: dict[str, Values]) -> Manifest:
        stream, frozen, portable, main = self.stream, self.frozen, self.portable, main_namespace()
        modules, texts = self.inputs.modules, sources.texts(stream.found)
        imports = modules.imports.early(
            _first_imports(self.inputs, stream, frozen), modules.needed, frozen
        )
        mapped = {path: maps.take(each, stream.data) for path, each in stream.found.maps.items()}
        extents, offset = {}, sum(len(source) for _, source in frozen.sources.values())
        for path, source in commands.files.items():
            extents[os.path.relpath(path) if portable else path] = offset, len(source)
            offset += len(source)
        return Manifest(
            python=PYTHON,
            directory=None if portable else os.getcwd(),
            path=[] if portable else import_path(),
            argv=sys.argv if "__file__" in main or _has_set_argv() else [""],
            main_file=main.get("__file__"),
            inherited_env=None
            if portable
            else surroundings.inherited(self.inputs.prelude.settings),
            env=self.env,
            notebook_env=[]
            if portable
            else surroundings.notebooks_variables([*frozen.named, *commands.code_info()]),
            imports=imports,
            likely_imports=_likely_imports(imports, frozen),
            sets_environment=frozen.sets_environment(),
            modules=frozen.index(),
            sources=texts,
            labels=sources.labels(texts),
            class_files=sources.class_files(stream.found, texts),
            notebook_names=[name for name in main if name not in stream.shipped and name[0] != "_"],
            settings={library: settings.encode(values) for library, values in values_of.items()},
            data=stream.data.digest,
            extents=stream.extents,
            contents=stream.data.contents,
            ordered_imports=[
                (stream.imports.get(number, 0), modules.imports.order(number, portable))
                for number, each in modules.imports.wanted.items()
                if each.name not in imports or each.changed
            ],
            prelude=stream.count,
            later_imports=modules.imports.later(),
            later_changes=modules.later_updates(portable),
            scripts=extents,
            maps={path: vars(each) for path, each in mapped.items() if each},
            prepares_imports=modules.imports.is_prepared or _prepares_imports(frozen),
        )


def import_path() -> list[str]:
    """`sys.path`, without what Python itself passes over."""
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def _has_set_argv() -> bool:
    """Whether the arguments are no longer those that started the kernel."""
    return bool(sys.argv[1:]) and sys.argv[1:] != sys.orig_argv[1 - len(sys.argv) :]


def _add_configs(shipment: Shipment, packer: ConfigPacker, payload: PayloadPaths) -> None:
    shipment.config_fingerprint = packer.fingerprints.parts
    _add_data(shipment, packer.data, payload)


def _add_data(shipment: Shipment, data: DataFile, payload: PayloadPaths) -> None:
    if data.chunks:
        shipment.files[payload.data(data.digest).name] = data.chunks
        shipment.files |= {payload.data(name).name: [view] for name, view in data.apart.items()}


def _prepares_imports(frozen: Frozen) -> bool:
    hooks = {"modules", "meta_path", "path"}
    edits = (found for found in frozen.code_info if "sys" in found.names and found.names & hooks)
    return frozen.sets_environment() or any(True for _ in edits)


def _likely_imports(imports: list[str], frozen: Frozen) -> list[str]:
    packages, used = set(map(root, imports)), frozen.names()
    return [lazy for top, (signs, lazy) in LAZY_IMPORTS.items() if top in packages and used & signs]
