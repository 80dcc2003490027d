"""A search's space: the settings to choose from, and the ranges to draw from for each.

It is made of stored configs, in which a range's lowest value stands for the range. So a supervisor
can make a trial's jobs without unpickling anything.
"""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.configs import identities
from ..model.settings import seed_keys
from ..store.records import WHOLE, AnyDict, JobState, leaves

Ranges = dict[str, AnyDict]  # by dotted key, a distribution as Optuna writes it in JSON
StoredJob = tuple[str, AnyDict]  # its key and its config


@dataclass(eq=False)
class _Setting:
    choices: dict[str, str]  # by config key, a text that is equal for equal values
    ranges: Ranges
    replicates: list[AnyDict] = field(default_factory=list)


class Point(NamedTuple):
    """One trial's place in the space."""

    setting: _Setting
    drawn: tuple[tuple[str, Any], ...]


class Space:
    def __init__(
        self, configs: Iterable[AnyDict], ranges: Iterable[Ranges], declared: Collection[str]
    ) -> None:
        """`declared` has the keys that number replicates whatever their names."""
        self._declared, settings = declared, dict[object, _Setting]()
        # By the keys that are drawn, and then by the other values.
        self._index: dict[frozenset[str], dict[object, list[_Setting]]] = defaultdict(dict)
        for stored, own in zip(configs, ranges, strict=True):
            job, choices = _as_job(stored), defaultdict[str, str](str)
            fixed = self._fixed(job, own)
            for key, text in sorted([*fixed, *((k, json.dumps(v)) for k, v in own.items())]):
                choices[_holder(key, stored)] += f"{key}={text} "
            if (identity := frozenset(choices.items())) not in settings:
                settings[identity] = _Setting(choices, own)
                self._index[frozenset(own)].setdefault(fixed, []).append(settings[identity])
            settings[identity].replicates.append(stored)
        self._settings = list(settings.values())
        self._choose_by(self._settings)
        self.size = sum(math.prod(map(_count, each.ranges.values())) for each in self._settings)
        self.replicates = len(self._settings[0].replicates)

    def _choose_by(self, settings: list[_Setting]) -> None:
        """Make each key a choice of its own if every combination is there, or else the whole setting."""
        keys = dict.fromkeys(key for each in settings for key in each.choices)
        axes = {k: [*dict.fromkeys(each.choices.get(k, "") for each in settings)] for k in keys}
        self._axes = {key: texts for key, texts in axes.items() if len(texts) > 1}
        if math.prod(map(len, self._axes.values())) != len(settings):
            for each in settings:
                each.choices = {"": str(sorted(each.choices.items()))}
            self._axes = {"": [each.choices[""] for each in settings]}
        self._by_choices = {tuple(self._chosen(each).values()): each for each in settings}

    def _chosen(self, setting: _Setting) -> dict[str, str]:
        return {f"choice of {key}": setting.choices.get(key, "") for key in self._axes}

    def _fixed(self, job: JobState, drawn: Collection[str]) -> frozenset[tuple[str, str]]:
        own = identities(job)
        free = {*drawn, *seed_keys(own, self._declared)}
        return frozenset(each for each in own.items() if each[0] not in free)

    def suggest(self, trial: Any) -> Point:
        """Have Optuna's trial choose."""
        axes = self._axes.items()
        chosen = tuple(trial.suggest_categorical(f"choice of {k}", texts) for k, texts in axes)
        setting = self._by_choices[chosen]
        drawn = (
            (key, getattr(trial, f"suggest_{_kind(each)}")(_name(key, each), **each["attributes"]))
            for key, each in setting.ranges.items()
        )
        return Point(setting, tuple(drawn))

    def parameters(self, point: Point) -> AnyDict:
        """What makes `suggest` give that point, once the study has it enqueued."""
        ranges = point.setting.ranges
        return self._chosen(point.setting) | {_name(k, ranges[k]): v for k, v in point.drawn}

    def find(self, job: JobState) -> Point | None:
        """Where a stored job lies, if it is inside."""
        values = leaves(job.config)
        for keys, settings in self._index.items():
            for setting in settings.get(self._fixed(job, keys), ()):
                if all(k in values and _holds(v, values[k]) for k, v in setting.ranges.items()):
                    return Point(setting, tuple((key, values[key]) for key in setting.ranges))
        return None

    def jobs(self, point: Point) -> list[StoredJob]:
        configs = (_with_drawn(each, dict(point.drawn)) for each in point.setting.replicates)
        return [(_key(config), config) for config in configs]


def _as_job(stored: AnyDict) -> JobState:
    return JobState(0, "", 0, {k: v for k, v in stored.items() if k != WHOLE}, stored.get(WHOLE))


def _holder(key: str, config: AnyDict) -> str:
    """The config's own key, of which this one may name a part."""
    return key if key in config else next((k for k in config if key.startswith(f"{k}.")), key)


def _with_drawn(stored: AnyDict, drawn: AnyDict) -> AnyDict:
    """A value inside an object goes under `drawn`, for whoever unpickles that to put in place."""
    config = dict(stored)
    for key, value in drawn.items():
        inside = {WHOLE: key} if WHOLE in config else {}
        if (holder := _holder(key, stored)) == key:
            config[key] = value
        else:
            inside[holder] = key.removeprefix(f"{holder}.")
        for name, path in inside.items():
            entry = config[name] = dict(config[name])
            entry["drawn"] = entry.get("drawn", {}) | {path: value}
            entry["fields"] = entry.get("fields", {}) | {path: value}
            kind, parts = entry["text"].partition("(")[0], entry["drawn"].items()
            words = ", ".join(f"{k}={v!r}" for k, v in parts)
            entry["text"] = f"{kind if kind.isidentifier() else 'dict'}({words}, ...)"
    return config


def _key(stored: AnyDict) -> str:
    """For plain values this is the key that a grid would give, so that its results are kept."""
    is_plain = not any(isinstance(value, dict) for value in stored.values())
    values = stored if is_plain else identities(_as_job(stored))
    return hashlib.sha256(ascii(sorted(values.items())).encode()).hexdigest()[:24]


def _kind(distribution: AnyDict) -> str:
    return str(distribution["name"].removesuffix("Distribution").lower())


def _name(key: str, distribution: AnyDict) -> str:
    """Two settings may have other ranges for one key, which Optuna must not take for one."""
    return f"{key} {json.dumps(distribution['attributes'])}"


def _count(distribution: AnyDict) -> float:
    own = distribution["attributes"]
    if "choices" in own:
        return len(set(own["choices"]))
    if own["low"] == own["high"]:
        return 1
    return round((own["high"] - own["low"]) / own["step"]) + 1 if own["step"] else math.inf


def _holds(distribution: AnyDict, value: Any) -> bool:
    own = distribution["attributes"]
    if "choices" in own:
        return value in own["choices"]
    kinds = (int,) if _kind(distribution) == "int" else (int, float)
    if type(value) not in kinds or not own["low"] <= value <= own["high"]:
        return False
    return not own["step"] or abs(math.remainder((value - own["low"]) / own["step"], 1)) < 1e-6
