"""The page's modules and styles as texts, for a browser that can fetch nothing from us."""

import functools
import json
from importlib import resources


def _read(suffix: str) -> dict[str, str]:
    files = resources.files(__package__).joinpath("page").iterdir()
    found = {each.name: each.read_text("utf-8") for each in files if each.name.endswith(suffix)}
    return dict(sorted(found.items()))


@functools.cache
def script(entry: str) -> str:
    """A module whose default export is that of `entry`."""
    sources = _read(".js")
    loader = sources.pop("loader.js")
    return f"{loader}\nexport default await load({in_script(sources)}, {json.dumps(entry)});\n"


@functools.cache
def style() -> str:
    return "\n".join(_read(".css").values())


def in_script(value: object) -> str:
    """JSON that cannot end the <script> element that it is in."""
    return json.dumps(value).replace("<", "\\u003c")
