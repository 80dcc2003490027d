"""Where a sweep came from: its notebook, and the text of its code."""

import contextlib
import os

from ..shipping.definitions.loading import main_namespace
from ..store.layout import SweepPaths, explained_writes
from .view import SweepView


def this_notebook() -> str:
    """The file name of this notebook or script, where the front end has told the kernel."""
    main = main_namespace()
    path = (
        main.get("__vsc_ipynb_file__") or main.get("__file__") or os.environ.get("JPY_SESSION_NAME")
    )
    return os.path.basename(str(path or ""))


def write(paths: SweepPaths, payload: str, source: dict[str, str]) -> None:
    text = "\n\n".join(f"# {name}\n{code.strip()}\n" for name, code in source.items())
    with explained_writes(paths.folder):
        paths.source(payload).parent.mkdir(exist_ok=True)
        paths.source(payload).write_text(text, "utf-8", "replace")
        paths.origin.write_text(this_notebook(), "utf-8", "replace")


def notebook_of(paths: SweepPaths) -> str:
    with contextlib.suppress(OSError):
        return paths.origin.read_text("utf-8", "replace")
    return ""


def source(view: SweepView) -> str | None:
    """The code that these jobs ran. Where they ran several versions, each has a heading."""
    state, texts = view.refresh(0), {}
    versions = sorted({job.code_version or state.code_version for job in view.jobs})
    for version in versions or [state.code_version]:
        path = view.reader.paths.source(state.payloads[version])
        with contextlib.suppress(FileNotFoundError):
            texts[version] = path.read_text("utf-8")
    if view.reader.deleted or not any(texts.values()):
        return None
    if len(versions) < 2:
        return texts.popitem()[1]
    return "\n\n".join(
        f"# ===== code_version {each} =====\n{texts.get(each, '# Not stored.')}"
        for each in versions
    )
