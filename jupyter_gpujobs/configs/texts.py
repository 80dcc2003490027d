"""What the journal says of a config's values, so that views can show and compare them unopened."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..secrets import masked
from ..store.records import AnyDict
from . import dotted
from .describing import describe, describe_fully

PLAIN = {type(None), bool, int, float}
_LONG_TEXT = 200  # characters
_MOST_FIELDS, _FIELD_BUDGET = 500, 100_000  # of one value; of one key in all the configs
_MANY_JOBS = 4096


def is_plain(value: object) -> bool:
    return type(value) in PLAIN or (type(value) is str and len(value) <= _LONG_TEXT)


class ConfigTexts:
    def __init__(self, digest: Callable[[object], bytes], jobs: int) -> None:
        self._digest = digest
        self._length = 2000 if jobs <= _MANY_JOBS else 300
        self._known: dict[int, tuple[object, list[str]]] = {}

    def add(self, entry: AnyDict, value: object, digest: bytes) -> None:
        """Add the `fields` of a dict or the like, and `exact` for whatever its text leaves open."""
        exact: dict[str, list[str]] = {}
        parts = _parts(value) if dotted.is_record(value) else {}
        for name, part in parts.items():
            if type(part) is _Kind:
                exact[name] = [part, part]
            elif is_plain(part):
                entry.setdefault("fields", {})[name] = masked(part) if type(part) is str else part
            else:
                text = entry.setdefault("fields", {})[name] = describe(part)
                if not _is_spelt_out(part, text):
                    exact[name] = self._exact(part)
        if not (parts or _is_spelt_out(value, entry["text"])):
            exact[""] = [digest.hex()[:12], describe_fully(value, self._length)]
        if exact:
            entry["exact"] = exact

    def _exact(self, value: object) -> list[str]:
        if id(value) not in self._known:
            digest = self._digest(value).hex()[:12]
            self._known[id(value)] = value, [digest, describe_fully(value, self._length)]
        return self._known[id(value)][1]


class _Kind(str):
    """The class of a dataclass or a namespace: Adam(lr=1) is another setting than SGD(lr=1)."""


def _parts(record: object) -> AnyDict:
    """The values inside it, by dotted name. None are given of a very large one."""
    try:
        found = dict(itertools.islice(_walk("", record, 8), _MOST_FIELDS + 1))
    except Exception:  # such as an interpolation that only the job can resolve
        return {}
    return found if len(found) <= _MOST_FIELDS else {}


def _walk(path: str, record: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(record, Mapping):
        yield path, _Kind(type(record).__name__)
    for key, value in dotted.fields(record).items():
        name = f"{path}.{key}" if path else str(key)
        if depth and dotted.is_record(value) and dotted.fields(value):
            yield from _walk(name, value, depth - 1)
        else:
            yield name, value


def _is_spelt_out(value: Any, text: str) -> bool:
    is_flat = type(value) in (list, tuple) and len(value) <= 8 and all(map(is_plain, value))
    return is_flat and text == repr(value)


def drop_constant_fields(configs: list[AnyDict]) -> None:
    """In a large sweep, keep only the fields that vary, since the journal repeats them for each job."""
    for name in {name for config in configs[:1] for name in config}:
        entries = [
            c[name] for c in configs if isinstance(c.get(name), dict) and "fields" in c[name]
        ]
        if sum(len(entry["fields"]) for entry in entries) > _FIELD_BUDGET:
            first, kept = _compared(entries[0]), {"seed"}
            for entry in entries:
                kept.update(key for key, _ in first ^ _compared(entry))
            for entry, part in itertools.product(entries, ("fields", "exact")):
                entry[part] = {k: v for k, v in entry.get(part, {}).items() if k in kept}


def _compared(entry: AnyDict) -> set[tuple[str, object]]:
    return {*entry["fields"].items(), *((k, v[0]) for k, v in entry.get("exact", {}).items())}
