"""The part of a payload that can be read without running any of the user's code."""

import contextlib
import json
import os
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import secrets
from ..store.layout import PayloadPaths, atomic_write
from ..store.records import from_record
from .values.buffers import Extent

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_MAY_HOLD_SECRETS = ("argv", "inherited_env", "env", "ordered_imports")


@dataclass
class Manifest:
    python: str
    directory: str | None  # None on a cluster, where the worker's own is used
    path: list[str]
    argv: list[str]
    main_file: str | None
    inherited_env: dict[str, str] | None  # None on a cluster
    env: dict[str, str]
    imports: list[str]  # installed modules that every job imports first, in this order
    likely_imports: list[str]  # and those that they are known to import later
    sets_environment: bool  # so an import that is made early might miss a variable
    modules: dict[str, tuple[str, int, int]]  # name: path, and offset and size in `modules`
    sources: dict[str, str]  # the text of cells and scripts, by their code's file name
    labels: dict[str, str]  # what the notebook calls those cells
    class_files: dict[str, str]
    notebook_names: list[str]  # to explain a NameError
    settings: dict[str, str]  # library: its settings, pickled, in base64
    data: str
    extents: list[Extent]  # the function pickle's buffers, in order
    contents: dict[str, Extent]  # the same, by digest
    first_imports: list[str] = field(default_factory=list)  # in payloads of 0.1.0
    # The notebook's other imports: for each, how many pickles come before it, and how to make it.
    ordered_imports: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    prelude: int = 0  # how many pickles come before the function's: updates, and steps
    # For modules that a job may never import: what to import after each, and its changes in base64.
    later_imports: dict[str, list[str]] = field(default_factory=dict)
    later_changes: dict[str, str] = field(default_factory=dict)
    # Scripts and what they import: by path, relative on a cluster, offset and size in `modules`.
    scripts: dict[str, tuple[int, int]] = field(default_factory=dict)
    # Whether the code may prepare for an import, so that only `imports` can come before it.
    prepares_imports: bool = True
    paths: dict[str, Any] = field(default_factory=dict)  # the fields of a `NamedPaths`
    maps: dict[str, Any] = field(default_factory=dict)  # by file, the fields of a `MapContents`
    notebook_env: list[str] = field(default_factory=list)  # variables that cells set, or code reads
    is_trimmed: bool = False  # of its `inherited_env`, only those are stored
    left_directory: str = ""  # that of the stored sweep which this one runs again elsewhere
    needed_secrets: list[str] = field(default_factory=list)  # the variables that a job must have

    def encode(self, found: secrets.Secrets) -> bytes:
        hidden = {
            name: _with_texts(getattr(self, name), found.hidden) for name in _MAY_HOLD_SECRETS
        }
        return json.dumps(
            vars(self) | hidden | {"sources": _with_texts(self.sources, found.masked)}
        ).encode()

    @classmethod
    def read(cls, payload: PayloadPaths) -> "Manifest":
        """With this process's secrets. A variable whose secret it lacks is left out."""
        record = json.loads(payload.manifest.read_bytes())
        known = ChainMap(secrets.given.get(payload.folder.name, {}), os.environ)
        for name in record.keys() & _MAY_HOLD_SECRETS:
            record[name] = _with_texts(record[name], lambda text: _revealed(text, known))
        for variables in (record["env"], record["inherited_env"] or {}):
            for name in [name for name, value in variables.items() if value is None]:
                del variables[name]
        if record.pop("is_trimmed", False):
            record["inherited_env"] = {**os.environ, **record["inherited_env"]}
        return from_record(cls, record)


def trim(payload: PayloadPaths) -> None:
    """Take what the code does not need out of a finished sweep's payload, which may be passed on."""
    payload.cluster.unlink(missing_ok=True)
    record = json.loads(payload.manifest.read_bytes())
    if record["inherited_env"] and "notebook_env" in record:
        kept = {k: v for k, v in record["inherited_env"].items() if k in record["notebook_env"]}
        _replace(payload, json.dumps(record | {"inherited_env": kept, "is_trimmed": True}).encode())


def untrim(payload: PayloadPaths, first: bytes | None) -> None:
    """Put the `first` manifest back for more jobs or, without it, this process's variables."""
    if json.loads(payload.manifest.read_bytes()).get("is_trimmed"):
        found = secrets.Secrets({**os.environ, **secrets.given.get(payload.folder.name, {})})
        _replace(payload, first or Manifest.read(payload).encode(found))


def _replace(payload: PayloadPaths, data: bytes) -> None:
    launched = payload.manifest.stat()  # jobs tell the user's files from newer ones by its time
    with atomic_write(payload.manifest) as file:
        file.write(data)
    os.utime(payload.manifest, ns=(launched.st_atime_ns, launched.st_mtime_ns))


def _revealed(text: str, environment: Mapping[str, str]) -> str | None:
    with contextlib.suppress(secrets.MissingSecret):
        return secrets.revealed(text, environment) if "\0" in text else text
    return None


def _with_texts(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
