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


def _torchs(torch: Any) -> tuple[bytes, bytes]:
    """The states of PyTorch's generators: the host's, and the first card's that has drawn."""
    # These exist only once the notebook has started CUDA, and keep their states on the host.
    used = [each for each in torch.cuda.default_generators if each.get_offset()]
    on_card = _as_bytes(used[0].get_state()) if used else b""
    return _as_bytes(torch.default_generator.get_state()), on_card


def _as_bytes(tensor: Any) -> bytes:
    return ctypes.string_at(tensor.data_ptr(), tensor.numel())


def set_state(name: str, saved: bytes) -> None:
    module, value = sys.modules[name], pickle.loads(saved)
    if name == "numpy.random":
        set_numpys_kind(value["bit_generator"])
    if name != "torch":
        (module.setstate if name == "random" else module.set_state)(value)
        return
    seed, on_host, on_card = value
    module.random.manual_seed(seed)  # which seeds the GPUs' generators too
    module.set_rng_state(module.frombuffer(bytearray(on_host), dtype=module.uint8))
    if on_card:
        module.cuda.set_rng_state(module.frombuffer(bytearray(on_card), dtype=module.uint8))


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
    if name == "torch" and before and pickle.loads(before)[0] != pickle.loads(after)[0]:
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
