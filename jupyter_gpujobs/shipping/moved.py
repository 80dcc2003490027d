"""The names by which stored pickles and fingerprints know those of our functions that have moved."""

import pickle
from typing import Any

# By its name in the store, where a module or one of its definitions is now.
_NOW = {
    "shipping.config_copies": "shipping.values.config_copies",
    "shipping.definitions": "shipping.definitions.loading",
    "shipping.frameworks": "shipping.values.rebuilding",
    "shipping.reducers": "shipping.values.reducers",
    "shipping.state.owners": "shipping.modules.owners",
    "shipping.state.places": "shipping.modules.updates",
    "shipping.state.places:Change": "shipping.modules.updates:Update",
    "shipping.state.places:Place": "analysis.modules.places:Place",
    "shipping.state.places:report": "shipping.modules.updates:refuse",
    "client.stored:reopen": "client.sweep:reopen",
    "client.stored:reopen_job": "client.job:reopen_job",
}
_THEN = {now: then for then, now in _NOW.items()}
_OURS = "jupyter_gpujobs."


class Unpickler(pickle.Unpickler):
    """Loads anything that a store holds."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*_translated(_NOW, module, name))


def first_name(module: str, name: str) -> tuple[str, str]:
    """The name that a definition was released under, so that moving it changes no fingerprint."""
    return _translated(_THEN, module, name)


def _translated(table: dict[str, str], module: str, name: str) -> tuple[str, str]:
    short = module.removeprefix(_OURS)
    found = short != module and table.get(f"{short}:{name}", table.get(short))
    module, _, renamed = (_OURS + found if found else module).partition(":")
    return module, renamed or name
