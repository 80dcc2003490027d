"""What the page is looking at, so that the kernel can send more of that."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PageState:
    tab: str = "jobs"
    job: int | None = None  # that is open
    before: int | None = None  # the offset in its log above which more lines are wanted
    metric: str = ""
    x: str = ""
    zoom: list[float] | None = None  # the range of x that the open chart shows
    wants_plain: bool = False  # it has lost touch with the plain view
    objective: list[str] | None = None  # a name, and "min" or "max"
    # For a sweep with more jobs than are sent:
    sort: str = "job"  # or "status", "time", "device", "code", "key:NAME" or "value:NAME"
    descending: bool = False
    status: str = ""
    offset: int = 0
