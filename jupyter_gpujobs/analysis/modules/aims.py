"""Which packages a statement may change, going by its text and the values of its names."""

import abc
import ast
import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from ..reading import callees, syntax
from ..reading.bytecode import code_info
from ..reading.code import Code
from ..reading.syntax import leaf, root
from .history import Actor
from .origins import is_standard, is_users_code
from .watch import ModuleWatch

_DEEPEST_CALL = 3
_SETS = re.compile(
    r"(set|enable|disable|register|configure)([_A-Z]\w*)?|field_size_limit"
    r"|set(?!attr|default$|diff|xor|ting|up)[a-z]+"  # as Python's older modules spell it
    r"|preferred_\w+_library|_set_\w+_preferred_backend"  # PyTorch's, whose getters may start a GPU
)
_EACH_JOBS_OWN = re.compile(r"thread|device|gpu|opencl|seed|state", re.I)
_CONTEXT = {"__enter__", "__exit__"}
_COMPILED = ("builtin_function_or_method", "cython_function_or_method")
# Their setters change no result, or are among the settings that a launch reads.
_NO_RESULTS = {"gc", "atexit", "posix", "sys"}


def actor_of(
    watch: ModuleWatch,
    codes: list[Code],
    names: Iterable[str],
    namespace: dict[str, Any],
    is_for_nothing: Callable[[ast.Call], bool] = lambda call: False,
) -> Actor:
    """`codes` are a statement and the functions that it calls, and `names` all that those read."""
    actor, imported = Actor(), {each for code in codes for each in code.imports}

    def package(path: str) -> str:
        name = root(path)
        found = watch.package_of(namespace[name]) if name in namespace else ""
        return found or (name if name in imported else "")

    for name in (name for name in names if name in namespace):
        actor.named.add(package(name))
        cls = type(namespace[name])
        actor.named |= {"logging"} & {str(cls.__module__)}  # a logger belongs to its module
        actor.must_run |= cls is contextlib.ExitStack
        if not is_standard(str(cls.__module__)):  # its methods can reach their own packages
            actor.reach.update(root(str(each.__module__)) for each in cls.__mro__)
    for code in codes:
        actor.stored.update(leaf(path) for path in code.stores if root(path) != "self")
        actor.aims.update(map(package, (*code.stores, *code.edits)))
        actor.owners.update(p.split(".")[-2] for p in code.stores if "." in p and package(p))
        decorators = getattr(code.node, "decorator_list", ()) if code is codes[0] else ()
        used = (call for call in code.calls if not (call in code.discarded or call in code.entered))
        setters = list(filter(_is_setter, used))
        paths = (syntax.base(call).partition(".") for call in code.calls)
        actor.helpers += [
            (_definition(namespace[name]), path)
            for name, _, path in paths
            if name in namespace and package(name) in watch.contents.local
        ]
        for each in (*code.discarded, *setters, *decorators):
            name, _, path = syntax.base(each).partition(".")
            if not package(name):
                continue
            last = getattr(getattr(each, "func", each), "attr", "")  # as in `Store.get().add()`
            value = _definition(namespace.get(name, sys.modules.get(name)))
            actor.commands.append((value, f"{path}.{last}"))
            if last == "register" and package(name) != "__main__":
                actor.must_run |= _at(value, path) is abc.ABCMeta.register
            if each in decorators or not is_for_nothing(each):
                actor.aims.add(package(name))
        actor.sets.update(package(syntax.base(call)) for call in setters)
    actor.must_run |= _leaves_a_context_changed(codes)
    actor.aims -= {"", "__main__"}
    actor.sets &= actor.aims
    actor.decorates = bool(getattr(codes[0].node, "decorator_list", ()))
    if own := actor.aims & watch.contents.local:
        actor.aims.update(name for name in watch.around(own) if not is_standard(name))
    actor.named |= imported if any(code.calls or code.stores for code in codes) else set()
    actor.reach = watch.around(actor.reach | actor.named) | actor.aims | actor.named
    return actor


def _leaves_a_context_changed(codes: list[Code]) -> bool:
    """Whether it enters or leaves one by hand, as `torch.autocast("cuda").__enter__()` does."""
    outside = (code for code in codes if getattr(code.node, "name", "") not in _CONTEXT)
    return len(_CONTEXT & {syntax.callee(call) for code in outside for call in code.calls}) == 1


def names_near(actor: Actor) -> set[str]:
    """The names in the functions that a statement calls for no result, and in those that they call."""
    found = callees.reached(actor.commands, lambda function, depth: depth < _DEEPEST_CALL)
    return {name for function, _ in found for name in code_info(function.__code__).names}


def compiled_setters(actors: Iterable[Actor]) -> set[str]:
    """The packages whose compiled setters those may call, by themselves or by the user's functions."""

    def is_followed(function: FunctionType, depth: int) -> bool:
        return depth < _DEEPEST_CALL and (is_users_code(function) or _sets(function.__name__))

    calls = [call for actor in actors for call in (*actor.commands, *actor.helpers)]
    found = [_at(*call) for call in calls]
    found += (each for _, named in callees.reached(calls, is_followed) for each in named)
    compiled = (each for each in found if type(each).__name__ in _COMPILED)
    homes = (str(each.__module__) for each in compiled if _sets(each.__name__))
    return {root(name).lstrip("_") for name in homes} - _NO_RESULTS


def _at(value: object, path: str) -> Any:
    """The last object that exists along a path from a value, found without running any code."""
    for name in path.split("."):
        value = inspect.getattr_static(value, name, value)
    return value


def registers_unseen(cls: type) -> bool:
    """Whether the hooks that a class's creation runs may register it where no look can see.

    `ABC.register` does, and so do libraries that keep their tables in compiled code.
    """
    hooks = [(base, "__init_subclass__") for base in cls.__mro__[1:]]
    hooks += [(type(cls), "__new__"), (type(cls), "__init__")]
    own = [each for each, _ in callees.reached(hooks, lambda each, _: is_users_code(each))]
    named = {name for each in own for name in code_info(each.__code__).names}
    return any(name.startswith("register") for name in named - {each.__name__ for each in own})


def sets_unseen(code: Code, actor: Actor, packages: set[str]) -> bool:
    """Whether a statement that changed nothing that we can see says that it sets something there.

    That may be kept in compiled code, as after `locale.setlocale(...)`, or in `sys.modules`.
    """
    paths = (*code.stores, *code.edits)
    if any(path.split(".")[:2] == ["sys", "modules"] for path in paths):
        return True
    if actor.is_pure and any(
        leaf(path) in ("__defaults__", "__kwdefaults__", "__code__") for path in paths
    ):
        return True
    is_setter = any(map(_is_setter, code.calls)) or (paths and not code.has_loop)
    return bool(actor.is_pure and is_setter and packages - {"os", "atexit"})


def _is_setter(call: ast.Call) -> bool:
    return _sets(syntax.callee(call))


def _sets(name: str) -> bool:
    return bool(_SETS.fullmatch(name) and not _EACH_JOBS_OWN.search(name))


def _definition(value: object) -> object:
    """What has the value's functions, and does not keep it alive."""
    return value if issubclass(type(value), type | FunctionType | ModuleType) else type(value)
