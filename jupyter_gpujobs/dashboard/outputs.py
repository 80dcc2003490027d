"""What a job displayed, in forms that can neither run code nor reach the rest of the page."""

import base64
import re
from pathlib import Path

from ..store.following import Follower
from ..store.jobfiles import CLEAR, CLEAR_LATER
from ..store.records import AnyDict
from ..wording import cut_middle

_MOST = 24
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]*")
_FRAME = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
    "<style>body{font:13px system-ui,sans-serif}table{border-collapse:collapse;border:0}"
    "td,th{border:0;border-bottom:1px solid #ddd;padding:3px 10px;text-align:right}</style>"
)


def latest(path: Path, room: int) -> AnyDict:
    """The outputs that a notebook would still show, from the file's last `room` bytes."""
    follower, bundles = Follower(path), list[object]()
    is_cleared = will_clear = False
    for entry in follower.json_lines(room, newest=True):
        if entry is CLEAR or (will_clear and entry is not CLEAR_LATER):
            bundles, is_cleared = [], True
        will_clear = entry is CLEAR_LATER
        bundles += [entry] if entry else []
    is_cut = len(bundles) > _MOST or (bool(follower.skipped) and not is_cleared)
    return {"outputs": [_output(each) for each in bundles[-_MOST:]], "cut": is_cut}


def _output(bundle: object) -> AnyDict:
    entries = bundle.items() if isinstance(bundle, dict) else [("text/plain", repr(bundle))]
    data = {mime: value for mime, value in entries if isinstance(value, str)}
    if svg := data.get("image/svg+xml"):  # in an <img>, its scripts do not run
        data["image/svg+xml"] = base64.b64encode(svg.encode(errors="replace")).decode()
    for mime in ("image/png", "image/jpeg", "image/gif", "image/svg+xml"):
        if data.get(mime) and _BASE64.fullmatch(data[mime]):
            return {"image": f"data:{mime};base64,{data[mime]}"}
    if page := data.get("text/html") or _from_markdown(data.get("text/markdown")):
        rows = max(len(re.findall(r"<(?:tr|p|li|h\d)\b", page)), len(page) // 400)
        return {"page": _FRAME + page, "height": min(360, 36 + 27 * rows)}
    words = data.get("text/latex") or data.get("text/plain", "This output is in job.outputs.")
    return {"text": cut_middle(words, 20_000)}


def _from_markdown(text: str | None) -> str:
    if not text:
        return ""
    from markdown_it import MarkdownIt

    return str(MarkdownIt().enable(["table", "strikethrough"]).render(text))
