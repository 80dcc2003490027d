"""What a job displayed, as HTML that can neither run code nor reach the rest of the page."""

import base64
import re

from ...wording import cut_middle
from . import markup

_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]*")
_TEXT_LENGTH = 20_000
_FRAME = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
    "<style>body{font:13px system-ui,sans-serif}table{border-collapse:collapse;border:0}"
    "td,th{border:0;border-bottom:1px solid #ddd;padding:3px 10px;text-align:right}</style>"
)


def as_html(bundle: object) -> str:
    entries = bundle.items() if isinstance(bundle, dict) else [("text/plain", repr(bundle))]
    data = {mime: value for mime, value in entries if isinstance(value, str)}
    if svg := data.get("image/svg+xml"):  # in an <img>, its scripts do not run
        data["image/svg+xml"] = base64.b64encode(svg.encode(errors="replace")).decode()
    for mime in ("image/png", "image/jpeg", "image/gif", "image/svg+xml"):
        if data.get(mime) and _BASE64.fullmatch(data[mime]):
            return f'<img alt="A figure from the job" src="data:{mime};base64,{data[mime]}">'
    if page := data.get("text/html"):
        height = min(360, 60 + 23 * max(page.count("<tr"), len(page) // 400))
        return f'<iframe sandbox height="{height}" srcdoc="{markup.block(_FRAME + page)}"></iframe>'
    words = data.get("text/markdown") or data.get("text/latex") or data.get("text/plain")
    words = "This output is in job.outputs." if words is None else words
    return f"<pre>{markup.block(cut_middle(words, _TEXT_LENGTH))}</pre>"
