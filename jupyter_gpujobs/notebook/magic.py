"""`%%gpu_sweep`."""

import inspect
from collections.abc import Collection

from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython
from IPython.core.magic import no_var_expand

from ..analysis.planning.steps import PlanError
from ..client import configs, grids, notices
from ..client.launching import start
from ..client.preparing import SweptCell
from ..configs import dotted
from ..errors import BadUsage, UsageTypeError, UsageValueError
from ..shipping.values.diagnosis import ShippingError
from ..store import options
from ..store.layout import StoreError
from ..store.options import flag
from ..store.records import RETRYABLE, AnyDict
from ..wording import one_line
from . import magic_line, magic_title
from .launching import present, should_wait
from .magic_body import cell_number
from .sweeping import Sweeping


@no_var_expand
def gpu_sweep(line: str, cell: str) -> None:
    """Run this cell once for each config, on the GPUs at hand.

    %%gpu_sweep [CONFIGS] [name=EXPR ...] [--option VALUE ...] [-o VAR] [--wait | --no-wait]

    For example:

        %%gpu_sweep lr=[1e-2, 1e-3] seed=range(3) --jobs-per-gpu 2
        model = Net().to("cuda")
        for epoch in range(20):
            print(f"Epoch {epoch + 1}/20, loss: {fit(model, lr)}")
        evaluate(model)

    Each name=EXPR is an axis of a grid, and CONFIGS is a list of dicts; given both, they are
    crossed. A name may be a path, such as CFG.lr or config["optim"]["lr"]. A job gives what editing
    that value and choosing Restart and Run All would: it runs again the statements that the value
    reaches. With a range, such as lr=loguniform(1e-5, 1e-1), uniform(0, 1) or randint(1, 8), the
    sweep is a search, which --trials or --budget ends. The last expression is a job's result.
    Those three, report, progress and current_job need no import.

    Flags
    -----
    A value can come from the notebook, as in --gpu-ids $ids.

    -o VAR
        The variable that gets the sweep; `sweep` by default.
    --keep NAME
        Take the kernel's copy of that variable, where each job would make it again.
    --save NAME
        Keep that variable for job.variables whatever its size. Repeat it, or join names with commas.
    --wait, --no-wait
        Whether the cell blocks, and then raises if a job failed. By default it does so only where
        nobody can click, as under nbconvert.
    """
    shell = get_ipython()
    assert shell is not None
    parsed = magic_line.parse(line, shell.user_ns)
    magic_line.check_saved(saved := parsed.names["save"], cell, shell.user_ns)
    try:
        with notices.gathering():
            checked = options.check(parsed.options, flag)
            listed = _configs(parsed)
            sweeping = Sweeping(cell, shell, listed, parsed.axes, parsed.names["keep"])
            varying = [*parsed.axes, *_varying(listed, parsed.axes)]
            title = magic_title.title(cell, sweeping.parsed.statements, varying, shell.user_ns)
            typed = {f"Cell In[{cell_number(shell)}]": f"%%gpu_sweep {line}\n{cell}"}
            how = sweeping.request, sweeping.compile, sweeping.check
            extras = SweptCell(*how, parsed.output, title, typed, saved)
            sweep = start(sweeping.parsed.compile(), listed, checked, cell=extras)
    except (BadUsage, PlanError, StoreError) as error:
        raise UsageError(one_line(str(error))) from None
    except ShippingError as error:
        raise error.with_traceback(None) from None  # our own frames would only bury it
    shell.user_ns[parsed.output] = sweep
    wait = should_wait(parsed.wait)
    present(sweep, wait)
    if wait and (failed := next((job for job in sweep if job.status in RETRYABLE), None)):
        failed.result()  # raises its JobError


def _configs(parsed: magic_line.Arguments) -> list[AnyDict]:
    if dotted.is_record(parsed.configs):
        raise UsageTypeError(
            f"The configs are a single {type(parsed.configs).__name__}, but must be a list of them. "
            "Put it in [brackets] for one job, or write each axis as key=[...]."
        )
    listed = configs.for_parameter(configs.normalise(parsed.configs), "")
    if twice := [name for name in parsed.axes if any(name in each for each in listed)]:
        raise UsageValueError(f"{twice[0]} is both an axis and a key of the configs. Remove one.")
    return grids.cross(listed, parsed.axes)


def _varying(listed: list[AnyDict], axes: Collection[str]) -> list[str]:
    first = listed[0] if listed else {}
    return [k for k in first if k not in axes and any(c.get(k) is not first[k] for c in listed)]


def _flag_help(name: str, takes: str, does: str) -> str:
    if isinstance(options.FIELDS[name].default, bool):
        return f"{flag(name)}, {flag(f'no_{name}')}\n    {does}"
    takes = {"gpu_ids": "0,1", "env": "NAME=VALUE", "rerun": "KEY=VALUE", "cluster": "$client"}.get(
        name, f"({takes})"
    )
    return f"{flag(name, takes)}\n    {does}"


gpu_sweep.__doc__ = "\n".join(
    [inspect.getdoc(gpu_sweep) or ""]
    + [_flag_help(k, v.metadata["takes"], v.metadata["does"]) for k, v in options.FIELDS.items()]
)
