"""The level and format of the root logger."""

from typing import Any

from .library import Library, Values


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
    changed = root.level != logging.WARNING or formats
    return {"level": root.level, "formats": formats} if changed else {}


def _apply(logging: Any, values: Values) -> None:
    for text, date, *stored in values["formats"][:1]:
        style = stored[0] if stored else "%" if "%(" in text else "{"  # older payloads have none
        logging.basicConfig(format=text, datefmt=date, style=style)
    logging.getLogger().setLevel(values["level"])


LIBRARY = Library(
    comparable={"logging.Logger": lambda logger: (logger.name,)},
    managed=lambda logging: [logging.root],
    setters=".*",
    read_settings=_read,
    apply_settings=_apply,
)
