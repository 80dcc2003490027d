"""The part of a payload that can be read without running any of the user's code."""

import json
import sys
from dataclasses import dataclass, field
from typing import Any

from ..store.layout import PayloadPaths
from ..store.records import from_record
from .values.buffers import Extent

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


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

    @classmethod
    def read(cls, payload: PayloadPaths) -> "Manifest":
        return from_record(cls, json.loads(payload.manifest.read_bytes()))
