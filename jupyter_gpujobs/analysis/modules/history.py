"""What has happened to modules, in order: imports, changes, and the statements behind them."""

from dataclasses import dataclass, field
from typing import Any

from ..generators import States
from ..snapshots import MISSING
from .places import Place

# What a change does: to its place; to the list or the set there; or to an object that is opaque.
PUT, REMOVE = "put", "remove"
APPEND, REFILL, TOGGLE = "append", "refill", "toggle"
REWRITE = "rewrite"
Callee = tuple[Any, str]  # a value, and the path that is called on it
SOMETHING: Any = object()  # stands for a value that was not empty, and is not kept
CODE: Any = object()  # or for a function or a class


@dataclass(eq=False)
class Actor:
    """A statement, as far as modules are concerned. One stands for all that ran unobserved."""

    named: set[str] = field(default_factory=set)  # packages
    aims: set[str] = field(default_factory=set)  # those that it assigns to, or calls for no result
    reach: set[str] = field(default_factory=set)  # all those, and the ones that they refer to
    sets: set[str] = field(default_factory=set)  # those in which it may put a value of its own
    owners: set[str] = field(default_factory=set)  # the names of their objects that it assigns to
    stored: set[str] = field(default_factory=set)  # the attributes and keys that it assigns
    commands: list[Callee] = field(default_factory=list)  # those for no result, and setters
    helpers: list[Callee] = field(default_factory=list)  # all those into local modules
    decorates: bool = False  # it is a definition with decorators
    is_pure: bool = False  # it was quick, and neither made nor changed an object of the notebook's
    # No look shows what it does: to an open context, an abstract class or its `aims`' imports.
    must_run: bool = False
    listens: bool = False  # it has given a logger a handler or a filter that does more than print
    changed: set[str] = field(default_factory=set)  # packages


@dataclass(eq=False)
class Import:
    """One that the user's code made, or a library's during a statement that aims at a package."""

    name: str
    actor: Actor | None
    is_local: bool
    environment: dict[str, str] | None = None  # as a local module found it
    folder: str = ""  # and the working directory
    draws: States = field(default_factory=dict)  # the generators that it drew from, beforehand
    refers_to: set[str] = field(default_factory=set)  # packages
    loaded: set[str] = field(default_factory=set)  # those that were first imported within it
    changed: set[str] = field(default_factory=set)  # modules
    is_observed: bool = True
    is_lazy: bool = False  # a library made it


@dataclass(eq=False)
class Change:
    place: Place
    action: str
    value: Any
    original: Any = MISSING  # what the import had put there
    suspects: list[Actor] = field(default_factory=list)  # one of which made it, as far as is known
    imported: Import | None = None  # that made it instead
    outer: "Change | None" = None  # that put the object which this one changed
    is_on_definition: bool = False  # its holder is a module or a class
    is_lost: bool = False  # a later change has replaced its value, which was then let go
