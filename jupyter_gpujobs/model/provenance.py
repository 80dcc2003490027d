"""Where a sweep came from: its notebook, its commit, its values, and the text of its code."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ..analysis.modules.origins import shell
from ..shipping.definitions.loading import main_namespace
from ..store.journal import Reader
from ..store.layout import SweepPaths, explained_writes
from ..store.records import from_record
from ..wording import one_line
from .view import SweepView


@dataclass
class Facts:
    """What is kept of a launch beside its code. Release 0.1.0 kept none."""

    values: dict[str, str] = field(default_factory=dict)  # that it captured, in a few words each
    python: str = ""
    commit: str = ""

    @classmethod
    def read(cls, paths: SweepPaths, payload: str) -> "Facts":
        with contextlib.suppress(FileNotFoundError):
            return from_record(cls, json.loads(paths.facts(payload).read_bytes()))
        return cls()


def _commit() -> str:
    """That of the working directory's repository, if it is in one."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if any((folder / ".git").exists() for folder in (Path.cwd(), *Path.cwd().parents)):
            command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.strip()
    return ""


def this_notebook() -> str:
    """The file name of this notebook or script, where the front end has told the kernel."""
    main = main_namespace()
    path = (
        main.get("__vsc_ipynb_file__") or main.get("__file__") or os.environ.get("JPY_SESSION_NAME")
    )
    return os.path.basename(str(path or ""))


def this_cell() -> tuple[str, str]:
    """The front end's id for the running cell, if it gave one, and the id of this run."""
    request = shell().kernel.get_parent() if hasattr(shell(), "kernel") else {}
    about = request.get("metadata") or {}
    cell = about.get("cellId") or (about.get("colab") or {}).get("cell_id") or ""
    return str(cell), str(request.get("header", {}).get("msg_id"))


def replaces(new: Reader, old: Reader) -> bool:
    """Whether a sweep comes from a later run of another's cell. Without ids, the titles must tell."""
    (cell, run), (old_cell, old_run) = new.launched_by, old.launched_by
    is_alike = cell == old_cell and (cell or new.state.title == old.state.title)
    return bool(is_alike and run and run != old_run)


def write(paths: SweepPaths, payload: str, source: dict[str, str], values: dict[str, str]) -> None:
    facts = Facts(values, sys.version.split()[0], _commit())
    text = "\n\n".join(
        f"# {name}\n" * bool(name) + f"{code.strip()}\n" for name, code in source.items()
    )
    with explained_writes(paths.folder):
        paths.source(payload).parent.mkdir(exist_ok=True)
        paths.source(payload).write_text(text, "utf-8", "replace")
        paths.facts(payload).write_text(json.dumps(vars(facts)))
        paths.origin.write_text(this_notebook(), "utf-8", "replace")


def notebook_of(paths: SweepPaths) -> str:
    with contextlib.suppress(OSError):
        return paths.origin.read_text("utf-8", "replace")
    return ""


def source(view: SweepView, has_values: bool = True) -> str | None:
    """The code that these jobs ran. Where they ran several versions, each has a heading."""
    state, texts = view.refresh(0), {}
    versions = sorted({job.code_version or state.code_version for job in view.jobs})
    for version in versions or [state.code_version]:
        path = view.reader.paths.source(state.payloads[version])
        values = Facts.read(view.reader.paths, state.payloads[version]).values if has_values else {}
        lines = "".join(f"# {one_line(f'{name} = {text}')}\n" for name, text in values.items())
        with contextlib.suppress(FileNotFoundError):
            texts[version] = f"# Captured values\n{lines}\n" * bool(lines) + path.read_text("utf-8")
    if view.reader.deleted or not any(texts.values()):
        return None
    if len(versions) < 2:
        return texts.popitem()[1]
    return "\n\n".join(
        f"# ===== code_version {each} =====\n{texts.get(each, '# Not stored.')}"
        for each in versions
    )
