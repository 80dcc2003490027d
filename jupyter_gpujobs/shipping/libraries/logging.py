"""The loggers' levels and handlers. What those would print or write goes to the job's log."""

import functools
import os
import sys
from typing import Any

from ...analysis.modules.loggers import all_loggers, is_listener
from .library import ON_IMPORT, ONCE_LOADED, Library, Reduced, Values


def _read(logging: Any) -> Values:
    root, *named = loggers = all_loggers()
    printing = (h for h in root.handlers if type(h) is logging.StreamHandler and not is_listener(h))
    formatters = (h.formatter for h in printing if type(h.formatter) is logging.Formatter)
    styles = {logging.StrFormatStyle: "{", logging.StringTemplateStyle: "$"}
    formats = [(each._fmt, each.datefmt, styles.get(type(each._style), "%")) for each in formatters]
    levels = {each.name: each.level for each in named if each.level}
    heard = [
        "" if each is root else f"{each.name}."
        for each in loggers
        if any(type(h) is not logging.NullHandler for h in each.handlers)
    ]
    found = {"level": root.level, "formats": formats, "levels": levels, "heard": heard}
    return found | {"off": root.manager.disable, "files": sorted(filter(os.path.isfile, _files()))}


def _files() -> set[str]:
    """Those that this process's handlers write to."""
    handlers = (handler for each in all_loggers() for handler in each.handlers)
    return {getattr(each, "baseFilename", "") for each in handlers}


@functools.cache  # since a hook cannot be removed
def _refuse_reading(path: str) -> None:
    """Stop a job that looks for its lines in a file that they have not gone to."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        may_be_it = is_read and str(arguments[0]).endswith(os.path.basename(path))
        if may_be_it and os.path.abspath(arguments[0]) == path and path not in _files():
            raise RuntimeError(
                f"The job reads {path}, which the notebook logs to, while a job's lines go to its own "
                "log. Use job.log, or add the logger's handler inside the job."
            )

    sys.addaudithook(audit)


def _apply(logging: Any, values: Values) -> None:
    for text, date, *stored in values["formats"][:1]:
        style = stored[0] if stored else "%" if "%(" in text else "{"  # older payloads have none
        logging.basicConfig(format=text, datefmt=date, style=style)
    if values["level"] != logging.WARNING or values["formats"]:
        logging.getLogger().setLevel(values["level"])
    for name, level in values.get("levels", {}).items():
        if (logger := logging.getLogger(name)).level != level:  # setting one visits every logger
            logger.setLevel(level)
    if logging.root.manager.disable != values.get("off", 0):
        logging.disable(values.get("off", 0))
    for path in values.get("files", ()):
        _refuse_reading(path)
    if logging.lastResort and (heard := tuple(values.get("heard", ()))):
        # The job may lack those handlers, and Python would then print only warnings.
        logging.lastResort.level = logging.NOTSET
        logging.lastResort.filters = [
            lambda line: line.levelno >= logging.WARNING or f"{line.name}.".startswith(heard)
        ]


def _handler(handler: Any) -> Reduced:
    if not is_listener(handler):
        return None
    state = {name: value for name, value in vars(handler).items() if name != "lock"}
    return object.__new__, (type(handler),), state, None, None, fill_handler


def fill_handler(handler: Any, state: Values) -> None:
    vars(handler).update(state)
    handler.createLock()


LIBRARY = Library(
    outgoing={"logging.Handler": _handler},
    cosmetic=("logging.getLogger(",),  # the values that they change are compared, if a job has them
    comparable={"logging.Logger": lambda logger: (logger.name,)},
    applies=(ON_IMPORT, ONCE_LOADED),  # a library sets its logger's level as it is imported
    read_settings=_read,
    apply_settings=_apply,
)
