"""The resolvers that were registered with OmegaConf."""

from collections.abc import Iterator
from typing import Any

from .library import Library


def _registered(omegaconf: Any) -> Iterator[tuple[str, str, list[str]]]:
    names = omegaconf.basecontainer.BaseContainer._resolvers
    added = [name for name in names if not name.startswith("oc.")]
    yield "omegaconf.basecontainer", "BaseContainer._resolvers", added


LIBRARY = Library(registered=_registered, setters="register.*")
