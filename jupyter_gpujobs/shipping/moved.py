"""The names by which stored pickles and fingerprints know those of our functions that have moved."""

import pickle
from typing import Any

# By its name in the store, where a module, or one name of it, is now.
_NOW = {
    "shipping.config_copies": "shipping.values.config_copies",
    "shipping.definitions": "shipping.definitions.loading",
    "shipping.frameworks": "shipping.values.rebuilding",
    "shipping.reducers": "shipping.values.reducers",
    "shipping.state.owners": "shipping.modules.owners",
    "shipping.state.places": "shipping.modules.places",
    "shipping.state.places:Place": "analysis.modules.places",
    "client.stored:reopen": "client.sweep",
    "client.stored:reopen_job": "client.job",
}
_THEN = {
    f"{now}:{then.partition(':')[2]}".rstrip(":"): then.partition(":")[0]
    for then, now in _NOW.items()
}
_OURS = "jupyter_gpujobs."


class Unpickler(pickle.Unpickler):
    """Loads anything that a store holds."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_translated(_NOW, module, name), name)


def first_module(module: str, name: str) -> str:
    """The module that a definition was released in, so that moving it changes no fingerprint."""
    return _translated(_THEN, module, name)


def _translated(table: dict[str, str], module: str, name: str) -> str:
    short = module.removeprefix(_OURS)
    found = short != module and table.get(f"{short}:{name}", table.get(short))
    return _OURS + found if found else module
