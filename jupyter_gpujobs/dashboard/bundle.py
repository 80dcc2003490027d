"""The page's script and styles, which `make page` builds from `page/`."""

from importlib import resources

_FOLDER = resources.files(__package__) / "static"
SCRIPT, STYLE = ((_FOLDER / name).read_text("utf-8") for name in ("page.js", "page.css"))
