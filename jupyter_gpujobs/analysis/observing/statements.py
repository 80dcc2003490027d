"""What the record has of each run of a cell, and of each of its top-level statements."""

import ast
import time
from dataclasses import dataclass, field

from ..modules.history import Actor
from ..reading import files, syntax
from ..reading.code import PURE, Code
from ..reading.effects import Effects
from ..reading.scope import Scope
from ..reading.syntax import Source
from ..snapshots import DEFINITION, MODULE, Snapshot, is_package
from .surroundings import Setting, Surroundings, Variables

_INERT_CALLS = {"print", "len", "type", "isinstance", "range", "int", "float", "round"}


@dataclass(eq=False)
class Run:
    """One run of a cell."""

    number: int
    text: str  # as it was typed, without a `%%gpu_setup` or `%%gpu_sweep` line
    key: str  # the same for each run of one cell, as far as that is known
    has_id: bool = False  # the key is the front end's
    statements: list["Statement"] = field(default_factory=list)
    started: float = field(default_factory=time.time)
    raised: bool = False
    shows_a_value: bool = False  # and not the one that its last line works on, as `net.eval()` does
    is_sweep: bool = False
    is_outside: bool = False  # it stands for what a thread, a widget or a front end did
    is_setup: bool = False
    is_dropped: bool = False  # as a set-up cell
    name: str = ""  # of a set-up cell
    maps: dict[str, object] = field(default_factory=dict)  # each mapped file's stamp at launch

    @property
    def label(self) -> str:
        return f"cell In[{self.number}]"


@dataclass(eq=False)
class Statement:
    run: Run
    source: Source
    effects: Effects
    serial: int
    is_observed: bool = True  # False if it ran before the record began
    can_run: bool = True  # False if it stands for something that has no text
    seconds: float = 0.0
    had_no_items: bool = False  # it made an empty container, or its loop assigned nothing
    made: dict[str, Snapshot | None] = field(default_factory=dict)  # None for a deleted name
    bound: set[str] = field(default_factory=set)  # of those; it changed the rest in place
    unsure: set[str] = field(default_factory=set)  # what it or a neighbour changed
    # The values that it could change without a look showing it, each with the names that lead there.
    unseen: dict[str, set[str]] = field(default_factory=dict)
    links: set[tuple[str, str]] = field(default_factory=set)  # for `Ties`
    draws: dict[str, tuple[bytes | None, bytes]] = field(default_factory=dict)  # before and after
    seeds: set[str] = field(default_factory=set)
    named: list[str] = field(default_factory=list)  # files
    written: set[str] = field(default_factory=set)
    stamps: files.Stamps = field(default_factory=dict)  # of the files that it may have read
    listings: dict[str, set[str]] = field(default_factory=dict)  # by pattern
    surroundings: Surroundings | None = None  # that it ran in, unless it changed them
    # What it changed in a library, or wrote to the environment, with the values before and after.
    settings: dict[Setting, tuple[object, object]] = field(default_factory=dict)
    variables: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    variables_read: Variables = field(default_factory=dict)
    import_path: frozenset[str] = frozenset()  # the entries that it added to `sys.path`
    actor: Actor | None = None  # None if it could change no module

    @property
    def code(self) -> Code:
        return self.effects.scope.code

    def is_a_save(self, effects: Effects) -> bool:
        """Whether it wrote a file, or has a call that would and no loop that trains."""
        return bool(self.written or (effects.writer() and not effects.has_training_loop()))

    def quote(self) -> str:
        return self.source.quote(self.code.node)


def is_pure(statement: Statement) -> bool:
    """Whether it drew nothing, and made and changed no object of the notebook's but definitions."""
    made = (each for name, each in statement.made.items() if each and not is_package(name))
    makes_objects = any(not (each.atom or each.kind in (MODULE, DEFINITION)) for each in made)
    is_definition = isinstance(statement.code.node, syntax.DEFINITIONS)
    return statement.draws.keys() <= statement.seeds and (is_definition or not makes_objects)


def is_inert(scope: Scope) -> bool:
    """Whether its text shows that it changes nothing and draws nothing."""
    code, node = scope.code, scope.code.node
    acts = code.stores or code.edits or code.imports or code.has_subscript or code.has_loop
    # An attribute may be a property that keeps what it works out.
    may_run_code = scope.functions or any("." in path for path in code.reads)
    is_wrapped = getattr(node, "decorator_list", None) or isinstance(node, ast.ClassDef | ast.With)
    is_plain = all(each.snapshot.atom for each in scope.bindings.values())  # no iterator to use up
    harmless = _INERT_CALLS | PURE if is_plain else _INERT_CALLS
    calls = (syntax.dotted(c.func) in harmless and not c.keywords for c in code.calls)
    return not (acts or may_run_code or is_wrapped) and all(calls)
