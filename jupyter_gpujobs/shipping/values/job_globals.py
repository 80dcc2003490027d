"""In a job: which of its globals are no longer the notebook's, for a result's methods to read."""

from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType

from ... import secrets
from ...analysis.observing.digests import quick_digest
from ...analysis.reading.bytecode import code_info, global_names
from ...analysis.reading.syntax import root
from ..definitions import loading
from .rebinding import globals_read, reached

arrived: dict[str, object] = {}  # from the notebook
_digests: dict[str, int | None] = {}  # on arrival; None for one that is sure to differ


def note_arrival() -> None:
    arrived.update(main := loading.main_namespace())
    _digests.clear()
    _digests.update({name: quick_digest(main[name], main)[0] for name in _watched()})


def note_changed(paths: Iterable[str]) -> None:
    _digests.update({root(path): None for path in paths})


def _watched(with_constructors: bool = True) -> set[str]:
    """The notebook's classes, and what their methods may read."""
    main, classes = loading.main_namespace(), list(loading.notebook_classes)
    methods = (f for cls in classes for f in reached(vars(cls), main, with_constructors, _named))
    return main.keys() & {cls.__qualname__ for cls in classes}.union(*map(_named, methods))


def _named(function: FunctionType) -> Iterable[str]:
    """Its globals and its attributes, since telling those apart would cost each job milliseconds."""
    names = code_info(function.__code__).names
    return global_names(function) if names & {"globals", "eval", "exec", "query"} else names


def changed() -> list[str]:
    """The classes, and the globals that methods may read, which the job has bound or changed."""
    return sorted(filter(_has_changed, _watched()))


def _has_changed(name: str) -> bool:
    value = (main := loading.main_namespace())[name]
    if name not in arrived or arrived[name] is not value:
        return True
    return name in _digests and _digests[name] != quick_digest(value, main)[0]


def _reads_a_change(cls: type) -> bool:
    main = loading.main_namespace()
    return any(
        _has_changed(name) for each in cls.__mro__ for name in globals_read(vars(each), main, False)
    )


def is_left_to_notebook(name: str, pickled: Callable[[object], bytes]) -> bool:
    """Whether a result's methods are to read the notebook's own value of that global."""
    value = loading.main_namespace()[name]
    small = isinstance(value, int | float | type | FunctionType | ModuleType | None)
    if small or name not in arrived or arrived[name] is not value:
        return False
    is_of_a_class = type(value) in loading.notebook_classes and name in _digests
    if not (_has_changed(name) or (is_of_a_class and _reads_a_change(type(value)))):
        return True
    if name not in _watched(with_constructors=False):
        return True
    # One that cannot travel, or that holds a secret, must not cost the job its result.
    digest = _digests.pop(name)  # since its own methods may name it
    try:
        return secrets.Secrets().occur_in(pickled(value))
    except Exception:
        return True
    finally:
        _digests[name] = digest
