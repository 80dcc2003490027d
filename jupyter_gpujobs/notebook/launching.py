"""Launching with a dashboard, and deciding whether to wait."""

import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..client import notices, waiting
from ..client import study as study_
from ..client.launching import LaunchArguments, start
from ..client.sweep import Sweep, view_of
from ..store import options as options_


@dataclass(kw_only=True)
class _WidgetArguments(LaunchArguments):
    wait: bool | None = None


@dataclass
class _StudyArguments(options_.Options):
    func: Callable[..., object]
    study: Any
    space: study_.Space
    n_trials: int
    _: KW_ONLY
    metric: str | None = None
    wait: bool | None = None


@options_.takes(_WidgetArguments)
def launch_widget(
    func: Callable[..., object], configs: Any, *, wait: bool | None = None, **options: Any
) -> Sweep:
    """Run `func(**config)` for each config, each in a fresh process, and show a live dashboard.

    It returns at once, so that the dashboard's buttons work. Where nobody can click (a script,
    nbconvert, papermill) it waits instead; `wait` decides that outright. Interrupting a launch
    that waits cancels its sweep.
    """
    checked = options_.check(options)
    return present(start(func, configs, checked), should_wait(wait))


@options_.takes(_StudyArguments)
def launch_study(
    func: Callable[..., object],
    study: Any,
    space: study_.Space,
    n_trials: int,
    *,
    metric: str | None = None,
    wait: bool | None = None,
    **options: Any,
) -> Sweep:
    """`launch_widget`, with `n_trials` more configs chosen by an Optuna study as slots come free.

    `space` is `lambda trial: {...}` or a dict of Optuna distributions. What `func` returns is the
    objective. Its reports of `metric` go to the study's pruner.
    """
    checked = options_.check(options)
    sweep = study_.start_study(func, study, space, n_trials, metric, checked)
    return present(sweep, should_wait(wait))


def should_wait(wait: bool | None) -> bool:
    if wait is not None:
        return wait
    if waiting.in_kernel():  # nbconvert, papermill and nbval say that they take no input
        request = sys.modules["IPython"].get_ipython().kernel.get_parent()
        return not request.get("content", {}).get("allow_stdin", True)
    return not waiting.is_interactive()


def present(sweep: Sweep, wait: bool) -> Sweep:
    """Show the sweep, and wait for it if asked. An interrupt at any point of that cancels it."""
    try:
        if waiting.in_kernel():
            from ..dashboard import display

            display.show_launch(sweep, wait)
        elif wait:
            waiting.wait(view_of(sweep), show_text=True)
        else:
            print(f"{sweep!r} Its wait() shows progress.", file=sys.stderr)
    except KeyboardInterrupt:
        if not wait and view_of(sweep).state.spec.variable:  # the notebook has its handle
            raise
        sweep.cancel()
        handle = view_of(sweep).state.spec.variable or f"attach({sweep.name!r})"
        raise KeyboardInterrupt(
            f"The sweep was cancelled. {handle} has the results that were finished."
        ) from None
    notices.announce(view_of(sweep))  # what the jobs have found, if we waited for them
    return sweep
