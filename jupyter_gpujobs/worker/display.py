"""`display`, `plt.show()` and figures left open, as MIME bundles in `job.outputs`."""

import base64
import builtins
import contextlib
import io
import json
import os
import sys
import traceback
from typing import Any

from ..analysis.observing.imports import when_imported
from ..secrets import masked
from ..shipping.shell import keep_main
from ..store.jobfiles import CLEAR, CLEAR_LATER
from . import reporting

_FORMATS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "latex": "text/latex",
    "json": "application/json",
}


def install() -> None:
    vars(builtins)["display"] = display
    for name in ("IPython.core.display_functions", "IPython.display"):
        when_imported(name, _replace_display)
    when_imported("matplotlib.pyplot", _replace_show)
    keep_main()


def display(
    *objects: Any, raw: bool = False, clear: bool = False, display_id: Any = None, **options: Any
) -> "_Handle | None":
    if clear:
        clear_output(wait=True)
    for obj in objects:
        try:
            bundle = json.loads(json.dumps(obj if raw else _bundle(obj), default=_as_text))
            bundle = {k: masked(v) if type(v) is str else v for k, v in bundle.items()}
        except Exception:  # as in a notebook, what cannot be shown does not stop the code
            traceback.print_exc()
            continue
        if reporting.channel:
            reporting.channel.append("outputs", bundle)
    return _Handle(display_id) if display_id else None


def clear_output(wait: bool = False) -> None:
    if reporting.channel:
        reporting.channel.append("outputs", CLEAR_LATER if wait else CLEAR)


class _Handle:
    """What `display` returns for a display id. Each update is appended as one more output."""

    def __init__(self, display_id: Any) -> None:
        self.display_id = os.urandom(16).hex() if display_id is True else display_id

    def update(self, obj: Any, **options: Any) -> None:
        display(obj, **options)

    display = update


def show_open_figures(*arguments: Any, **options: Any) -> None:
    """Show each open figure and close it, as the notebook's inline backend does."""
    if not (pyplot := sys.modules.get("matplotlib.pyplot")):
        return
    for number in pyplot.get_fignums():
        figure = pyplot.figure(number)
        if figure.axes or figure.texts or figure.images:
            display(figure)
        pyplot.close(figure)


def _replace_display(module: Any) -> None:
    module.display, module.clear_output = display, clear_output


def _replace_show(pyplot: Any) -> None:
    pyplot.show = show_open_figures
    pyplot.Figure.show = lambda figure, warn=True: display(figure)


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else repr(value)


def _bundle(obj: Any) -> dict[str, Any]:
    bundle = {"text/plain": repr(obj)}
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(obj, figures.Figure):
        image = io.BytesIO()
        obj.savefig(image, format="png", bbox_inches="tight")
        return {**bundle, "image/png": image.getvalue()}
    for name, mime in [*_FORMATS.items(), ("mimebundle", "")]:
        with contextlib.suppress(Exception):  # absent or failing: like IPython, use the others
            options = {} if mime else {"include": None, "exclude": None}
            data = getattr(obj, f"_repr_{name}_")(**options)
            data = data[0] if isinstance(data, tuple) else data  # the rest is metadata
            if data is not None:
                bundle |= {mime: data} if mime else data
    return bundle
