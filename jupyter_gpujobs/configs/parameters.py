"""How a function takes a config: as keyword arguments, or whole, as in `def train(config)`."""

import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Mapping
from typing import Any

from ..analysis.reading import annotations
from ..store.records import CONFIG_NAMES, WHOLE, AnyDict
from . import dotted

_MAPPING = re.compile(r"(?:\w+\.)*(?:[Dd]ict|(?:Mutable)?Mapping|DictConfig|Namespace)\b")


class Parameters:
    def __init__(self, function: Any) -> None:
        self.signature: inspect.Signature | None = None  # a built-in may have none
        self.whole = ""  # the parameter that may take a whole config
        self.is_wrapped = False  # by a decorator that takes anything, and may supply arguments
        self._class: Any = None
        try:
            self.signature = annotations.signature(function, follow_wrapped=False)
            if hasattr(function, "__wrapped__") and not self._named:
                self.signature = annotations.signature(function, follow_wrapped=True)
                self.is_wrapped = True
        except (TypeError, ValueError):
            return
        named = self._named
        is_alone = len(self.signature.parameters) == 1
        if named and [p for p in named if p.default is p.empty or is_alone] == named[:1]:
            kind = _resolve(named[0].annotation, function)
            self._class = (
                kind if isinstance(kind, type) and dataclasses.is_dataclass(kind) else None
            )
            is_mapping = isinstance(kind, type) and issubclass(kind, Mapping)
            is_mapping = is_mapping or bool(isinstance(kind, str) and _MAPPING.match(kind))
            if named[0].name in CONFIG_NAMES or self._class or is_mapping:
                self.whole = named[0].name

    @property
    def _named(self) -> list[inspect.Parameter]:
        every = self.signature.parameters.values() if self.signature else ()
        return [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]

    def takes_whole(self, config: AnyDict) -> bool:
        if not self.whole or any(each.name in config for each in self._named):
            return False
        first = self._named[0]
        if self.is_wrapped and self._takes_any_keyword:
            return False
        return bool(config) or (first.default is first.empty and not self.is_wrapped)

    @property
    def _takes_any_keyword(self) -> bool:
        every = self.signature.parameters.values() if self.signature else None
        return every is None or any(each.kind is each.VAR_KEYWORD for each in every)

    def arguments(self, config: AnyDict) -> tuple[list[Any], AnyDict]:
        """The positional and keyword arguments that a config makes."""
        own = {key: value for key, value in config.items() if key != WHOLE}
        is_whole = self.takes_whole(config)
        if is_whole and WHOLE in config:
            value = config[WHOLE]
        elif not is_whole and self._takes_any_keyword:
            return [], own
        else:
            value = {key: each for key, each in own.items() if "." not in key}
            value = self._class(**value) if is_whole and self._class else value
            for key in (key for key in own if "." in key):
                value = dotted.replaced(value, key, own[key])
        if not is_whole:
            return [], value
        is_keyword = self._named[0].kind is inspect.Parameter.KEYWORD_ONLY
        return ([], {self.whole: value}) if is_keyword else ([value], {})

    def names_for(self, config: AnyDict) -> tuple[inspect.Signature | None, list[str]]:
        """The signature that a config's keys must fit, if any, and the names that they give it."""
        keys = [key for key in config if key != WHOLE]
        if not self.takes_whole(config):
            heads = keys if self._takes_any_keyword else [key.partition(".")[0] for key in keys]
            return self.signature, heads
        if self._class and WHOLE not in config:
            return inspect.signature(self._class), [key.partition(".")[0] for key in keys]
        return None, keys


def _resolve(annotation: Any, function: Any) -> Any:
    if isinstance(annotation, str):
        while isinstance(function, functools.partial):
            function = function.func
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        return scope.get(annotation, annotation)
    return typing.get_origin(annotation) or annotation
