"""Random generators and their states: the global ones of three libraries, and a notebook's own."""

import ctypes
import pickle
import sys
from typing import Any

SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}  # by module
_HOMES = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}
States = dict[str, bytes]


def states() -> States:
    """Those of the modules that are imported."""
    return {name: state(name) for name, seeder in SEEDERS.items() if _has(name, seeder)}


def home(generator: object) -> tuple[object, str] | None:
    """The module that has it, and its name there, if it is one of the global ones."""
    places = ((sys.modules.get(module), name) for module, name in _HOMES.items())
    return next((each for each in places if getattr(*each, None) is generator), None)


def _has(module: str, name: str) -> bool:
    return name in getattr(sys.modules.get(module), "__dict__", ())


def glance() -> list[object]:
    """What differs whenever `states` does, at a tenth of its cost."""
    found: list[object] = []
    if _has("torch", "manual_seed"):
        found += _torchs(sys.modules["torch"])
    if _has("random", "seed"):
        python = sys.modules["random"]._inst
        found += [_memory(python, type(python).__base__), python.gauss_next]
    if _has("numpy.random", "seed"):
        legacy = sys.modules["numpy.random"].mtrand._rand
        found += [_memory(each, type(each)) for each in (legacy, legacy._bit_generator)]
    return found


def _memory(obj: object, cls: Any) -> bytes:
    """An object's own fields, which for these generators include their states."""
    header = object.__basicsize__
    return ctypes.string_at(id(obj) + header, cls.__basicsize__ - header)


def state(name: str) -> bytes:
    module = sys.modules[name]
    if name == "random":
        return pickle.dumps(module.getstate())
    if name == "numpy.random":
        return pickle.dumps(module.get_state(legacy=False))
    return pickle.dumps((module.initial_seed(), *_torchs(module)))


def _torchs(torch: Any) -> tuple[bytes, tuple[int, ...]]:
    """The states of PyTorch's generators: the host's, and a card's seed and offset.

    That is of the first card that has drawn, or else has another seed than the host.
    """
    host = torch.default_generator
    # These exist only once CUDA has started, and keep their states on the host.
    started = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    cards = [(each.initial_seed(), each.get_offset()) for each in started]
    cards = cards or [(seed, 0) for seed in _queued_seeds(torch)[-1:]]
    others = [each for each in cards if each[1]] + [c for c in cards if c[0] != host.initial_seed()]
    return _as_bytes(host.get_state()), others[0] if others else ()


def _queued_seeds(torch: Any) -> list[int]:
    """Those that the cards were given before CUDA started, in the order that it applies them."""
    calls = filter(None, torch.cuda._lazy_seed_tracker.get_calls())
    return [call.__closure__[0].cell_contents % 2**64 for call, _ in calls]


def _as_bytes(tensor: Any) -> bytes:
    return ctypes.string_at(tensor.data_ptr(), tensor.numel())


def set_state(name: str, saved: bytes, goes_on: bool = False) -> None:
    """Put a global generator in that state. `goes_on` says that it has not been seeded on the way."""
    module, value = sys.modules[name], pickle.loads(saved)
    if name == "numpy.random":
        set_numpys_kind(value["bit_generator"])
    if name == "torch":
        _set_torchs(module, value, goes_on)
    else:
        (module.setstate if name == "random" else module.set_state)(value)


def _set_torchs(module: Any, value: tuple[int, bytes, tuple[int, ...]], goes_on: bool) -> None:
    seed, on_host, on_card = value
    # Seeding a card would also restart the dropout of cuDNN's recurrent layers.
    if not (goes_on and on_card and on_card[:1] == _torchs(module)[1][:1]):
        module.random.manual_seed(seed)  # which seeds the GPUs' generators too
        if on_card:
            module.cuda.random.manual_seed_all(on_card[0])
    module.set_rng_state(module.frombuffer(bytearray(on_host), dtype=module.uint8))
    # A fork of a process that has started CUDA has its generators, and cannot start it again.
    if on_card and on_card[1] and not module.cuda.default_generators and module.cuda.is_available():
        module.cuda.init()  # which applies the queued seeds last, over any queued state
    if on_card and module.cuda.is_initialized():
        card = module.cuda.default_generators[0]
        # Setting the offset restarts that dropout too, except by the alias that PyTorch 2.4 added.
        getattr(card, "graphsafe_get_state", lambda: card)().set_offset(on_card[1])


def numpys_kind() -> str:
    """The class of NumPy's global generator, which `set_bit_generator` changes."""
    if not _has("numpy.random", "seed"):
        return "MT19937"
    return type(sys.modules["numpy.random"].mtrand._rand._bit_generator).__name__


def set_numpys_kind(kind: str) -> None:
    if kind != numpys_kind():
        random = sys.modules["numpy"].random
        random.set_bit_generator(getattr(random, kind)())


def is_fresh(name: str, saved: bytes) -> bool:
    """Whether the state is one that seeding leaves, with nothing drawn since."""
    value = pickle.loads(saved)
    if name == "random":
        return bool(value[1][0] == 1 << 31 and value[1][-1] == 624)
    if name == "torch":
        fresh = sys.modules[name].Generator().manual_seed(value[0])
        return bool(_as_bytes(fresh.get_state()) == value[1] and not value[2])
    return bool(value["state"].get("pos") == 624 and _follows_seed(*value["state"]["key"][:2]))


def _follows_seed(seed: int, second: int) -> bool:
    """Whether these begin the state that the Mersenne Twister makes from a seed."""
    return (1812433253 * (int(seed) ^ int(seed) >> 30) + 1) % 2**32 == second


def was_seeded(name: str, before: bytes | None, after: bytes) -> bool:
    """Whether a change of state shows a seeding."""
    if name == "torch" and before:
        (seed, _, card), (new_seed, _, new_card) = pickle.loads(before), pickle.loads(after)
        # A card that nobody has seeded takes a random seed as CUDA starts.
        is_given = card or _queued_seeds(sys.modules[name])
        if seed != new_seed or (is_given and (*card, seed)[0] != (*new_card, new_seed)[0]):
            return True
    return is_fresh(name, after)


def own_state(generator: Any) -> bytes:
    """The state of a generator object, of any of those libraries, to compare."""
    state = get_own(generator)
    if hasattr(generator, "manual_seed"):
        return _as_bytes(state)
    bits = getattr(generator, "bit_generator", None)
    spawned = getattr(getattr(bits, "seed_seq", None), "n_children_spawned", 0)
    return b"".join(map(_plain_bytes, [*_leaves(state), spawned]))


def _leaves(state: Any) -> list[Any]:
    return [x for each in state.values() for x in _leaves(each)] if type(state) is dict else [state]


def _plain_bytes(value: Any) -> bytes:
    return bytes(value.tobytes() if hasattr(value, "tobytes") else repr(value).encode())


def is_jax_key(obj: Any) -> bool:
    if not type(obj).__module__.startswith("jax") or not hasattr(type(obj), "dtype"):
        return False
    return type(obj).__name__ == "PRNGKeyArray" or (obj.shape == (2,) and obj.dtype == "uint32")


def get_own(generator: Any) -> Any:
    """The state of a generator object, as `set_own` takes it."""
    if bits := getattr(generator, "bit_generator", None):
        return bits.state
    if hasattr(generator, "getstate"):
        return generator.getstate()
    return generator.get_state(**{} if hasattr(generator, "manual_seed") else {"legacy": False})


def set_own(generator: Any, state: Any) -> None:
    if bits := getattr(generator, "bit_generator", None):
        bits.state = state
    else:
        (getattr(generator, "setstate", None) or generator.set_state)(state)


def seed_own(generator: Any, seed: int) -> None:
    if bits := getattr(generator, "bit_generator", None):
        bits.state = type(bits)(seed).state
    else:
        (getattr(generator, "manual_seed", None) or generator.seed)(seed)


def began_from(generator: Any, seed: int) -> bool:
    """Whether a generator object had that seed. Those that forget theirs must not have drawn yet."""
    if hasattr(generator, "initial_seed"):
        return bool(generator.initial_seed() == seed)
    if type(generator).__name__ in ("Random", "RandomState"):
        return own_state(type(generator)(seed)) == own_state(generator)
    sequence = getattr(getattr(generator, "bit_generator", None), "seed_seq", None)
    return type(entropy := getattr(sequence, "entropy", None)) is int and entropy == seed
