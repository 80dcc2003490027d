"""JAX's arrays, settings and pytree classes."""

import inspect
import re
import sys
from typing import Any

from ..values.rebuilding import on_jax_cpu, register_dataclass, register_pytree
from .library import Library, Reduced, Values

# The options that belong to a process or a machine.
_LOCAL = re.compile(r"device|platform|backend|cache|[cgt]pu|cuda|rocm|coordinat|_dir|_to$")
_OWN = ("config", "tree_util", "xla_bridge", "compilation_cache", "distributed")


def _returned_array(array: Any) -> Reduced:
    """Return an array as NumPy's, since loading even a CPU array would start JAX's GPU backend."""
    jax, numpy = sys.modules["jax"], sys.modules["numpy"]
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return numpy.asarray, (numpy.array(array),)


def _outgoing_array(array: Any) -> Reduced:
    """Keep on the CPU an array that was put there. JAX's own pickle would move it to the GPU."""
    devices = list(array.devices()) if array.committed and not array.weak_type else []
    if len(devices) != 1 or devices[0].platform != "cpu":
        return None
    return on_jax_cpu, (sys.modules["numpy"].asarray(array), devices[0].id)


def _jitted(function: Any) -> Reduced:
    state = function.__getstate__()
    return state["fun"], state["static_argnums"], state["static_argnames"]


def _pytrees() -> dict[type, Any]:
    return getattr(sys.modules.get("jax._src.tree_util"), "_registry", {})


def _registration(cls: type) -> tuple[Any, ...] | None:
    if not (entry := _pytrees().get(cls)):
        return None
    flatten, unflatten = entry
    if getattr(unflatten, "__qualname__", "").startswith("register_dataclass."):
        fields = inspect.getclosurevars(unflatten).nonlocals
        return register_dataclass, list(fields["data_fields"]), list(fields["meta_fields"])
    return register_pytree, flatten, unflatten


def _read(jax: Any) -> Values:
    values = jax.config.values.items()
    return {
        k: v for k, v in values if isinstance(v, int | float | str | None) and not _LOCAL.search(k)
    }


def _apply(jax: Any, values: Values) -> None:
    own = jax.config.values
    for name in (name for name in values if name in own and own[name] != values[name]):
        jax.config.update(name, values[name])


LIBRARY = Library(
    reducers={
        "jax._src.custom_derivatives.custom_vjp": lambda f: (object.__new__, (type(f),), vars(f))
    },
    registration=_registration,
    own=tuple(f"jax._src.{name}." for name in _OWN),
    outgoing={"jax*.ArrayImpl": _outgoing_array},
    returning=dict.fromkeys(("jax*.Array", "jax*.ArrayImpl"), _returned_array),
    comparable={"jax*.PjitFunction": _jitted},
    read_settings=_read,
    apply_settings=_apply,
    compared_defaults={
        "jax_enable_x64": False,
        "jax_default_matmul_precision": None,
        "jax_random_seed_offset": 0,
    },
)
