"""Which packages a statement may change, going by its text and the values of its names."""

import ast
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
)
_EACH_JOBS_OWN = re.compile(r"thread|device|gpu|seed|state", re.I)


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
        if not is_standard(str(cls.__module__)):  # its methods can reach their own packages
            actor.reach.update(root(str(each.__module__)) for each in cls.__mro__)
    for code in codes:
        actor.stored.update(leaf(path) for path in code.stores if root(path) != "self")
        actor.aims.update(map(package, (*code.stores, *code.edits)))
        actor.owners.update(p.split(".")[-2] for p in code.stores if "." in p and package(p))
        decorators = getattr(code.node, "decorator_list", ()) if code is codes[0] else ()
        used = (call for call in code.calls if not (call in code.discarded or call in code.entered))
        setters = list(filter(_is_setter, used))
        for each in (*code.discarded, *setters, *decorators):
            name, _, path = syntax.base(each).partition(".")
            if not package(name):
                continue
            last = getattr(getattr(each, "func", each), "attr", "")  # as in `Store.get().add()`
            actor.commands.append(
                (_definition(namespace.get(name, sys.modules.get(name))), f"{path}.{last}")
            )
            if each in decorators or not is_for_nothing(each):
                actor.aims.add(package(name))
        actor.sets.update(package(syntax.base(call)) for call in setters)
    actor.aims -= {"", "__main__"}
    actor.sets &= actor.aims
    actor.decorates = bool(getattr(codes[0].node, "decorator_list", ()))
    if own := actor.aims & watch.contents.local:
        actor.aims.update(name for name in watch.around(own) if not is_standard(name))
    actor.named |= imported if any(code.calls or code.stores for code in codes) else set()
    actor.reach = watch.around(actor.reach | actor.named) | actor.aims | actor.named
    return actor


def names_near(actor: Actor) -> set[str]:
    """The names in the functions that a statement calls for no result, and in those that they call."""
    found = callees.reached(actor.commands, lambda function, depth: depth < _DEEPEST_CALL)
    return {name for function, _ in found for name in code_info(function.__code__).names}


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
    return bool(_SETS.fullmatch(name := syntax.callee(call)) and not _EACH_JOBS_OWN.search(name))


def _definition(value: object) -> object:
    """What has the value's functions, and does not keep it alive."""
    return value if issubclass(type(value), type | FunctionType | ModuleType) else type(value)
