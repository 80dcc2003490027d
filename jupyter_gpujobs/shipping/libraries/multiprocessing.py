"""The method by which `multiprocessing` starts processes."""

from typing import Any

from .library import Library, Values


def _read(multiprocessing: Any) -> Values:
    method = multiprocessing.get_start_method(allow_none=True)
    return {"method": method} if method in multiprocessing.get_all_start_methods()[1:] else {}


def _apply(multiprocessing: Any, values: Values) -> None:
    """Make it the default. Setting it would raise in a job that does so itself, as its trial did."""
    if values["method"] in multiprocessing.get_all_start_methods():
        chosen = multiprocessing.get_context(values["method"])
        multiprocessing.context._default_context._default_context = chosen


LIBRARY = Library(read_settings=_read, apply_settings=_apply)
