"""The loggers' levels, and the format of the root logger."""

from typing import Any

from .library import ON_IMPORT, ONCE_LOADED, Library, Values


def _read(logging: Any) -> Values:
    root = logging.getLogger()
    printing = [h.formatter for h in root.handlers if type(h) is logging.StreamHandler]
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
    return {"level": root.level, "formats": formats, "levels": levels, "off": root.manager.disable}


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


LIBRARY = Library(
    comparable={"logging.Logger": lambda logger: (logger.name,)},
    applies=(ON_IMPORT, ONCE_LOADED),  # a library sets its logger's level as it is imported
    read_settings=_read,
    apply_settings=_apply,
)
