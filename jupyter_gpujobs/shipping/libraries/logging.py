"""The loggers' levels and handlers. What those would print or write goes to the job's log."""

from typing import Any

from ...analysis.modules.loggers import is_listener
from .library import ON_IMPORT, ONCE_LOADED, Library, Reduced, Values


def _read(logging: Any) -> Values:
    root = logging.getLogger()
    printing = [
        h.formatter
        for h in root.handlers
        if type(h) is logging.StreamHandler and not is_listener(h)
    ]
    styles = {
        logging.PercentStyle: "%",
        logging.StrFormatStyle: "{",
        logging.StringTemplateStyle: "$",
    }
    formats = [
        (each._fmt, each.datefmt, styles.get(type(each._style), "%"))
        for each in printing
        if type(each) is logging.Formatter
    ]
    loggers = dict(root.manager.loggerDict)
    levels = {name: each.level for name, each in loggers.items() if getattr(each, "level", 0)}
    heard = [
        "" if each is root else f"{each.name}."
        for each in (root, *loggers.values())
        if any(type(h) is not logging.NullHandler for h in getattr(each, "handlers", ()))
    ]
    found = {"level": root.level, "formats": formats, "levels": levels, "heard": heard}
    return found | {"off": root.manager.disable}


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
