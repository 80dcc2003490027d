"""Putting a sweep's dashboard into a cell."""

from typing import Any

from ..client import waiting
from ..client.sweep import Sweep, view_of


def widget_of(sweep: Sweep) -> Any:
    import ipywidgets

    return ipywidgets.Label(repr(sweep))


def show(sweep: Sweep) -> None:
    print(repr(sweep))


def show_launch(sweep: Sweep, wait: bool) -> None:
    if wait:
        waiting.wait(view_of(sweep))
