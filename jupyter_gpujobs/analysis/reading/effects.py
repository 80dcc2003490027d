"""What a statement could do, whatever it did when it ran: change, seed, show, or write."""

import ast
import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..generators import SEEDERS
from ..modules.origins import is_users_code
from ..snapshots import Has, name_of
from . import callees, syntax
from .bytecode import code_info
from .code import PURE, Code, Definitions, of_function
from .scope import Scope
from .syntax import root
from .tracing import Tracer

ENVIRONMENT = name_of("the environment")  # with the working directory; any call may read it
SYSTEM = name_of("the system")  # what a call of the standard library changes, as `os.mkdir` does
_PLOTTERS = {"matplotlib", "seaborn", "plotly", "bokeh", "altair", "IPython", "torchinfo"}
_SHOWS = re.compile(
    r"p?print\w*|display|report|progress|log(_\w+)?|info|debug|warn(ing)?|error|write|flush|sleep|dump"
    r"|add_(scalar|text|image|histogram|hparam|graph|figure)s?|set_(description|postfix|tag)\w*"
    r"|(\w+_)?(show|plot)(_\w+)?|imshow|hist|scatter|summary|visuali[sz]e\w*"
)
_SAVES = re.compile(
    r"save(?!_hyper|_for_)\w*|to_(csv|parquet|pickle|hdf|excel|feather|sql|netcdf)|tofile|imsave"
    r"|imwrite|write_(text|bytes|csv|parquet)|export(_\w+)?|upload\w*|push_to_hub"
)
_ALSO_WRITE = re.compile(
    r"(os|posix|nt)\.(system|popen|remove|unlink|rename|replace)|subprocess\..*"
    r"|shutil\.(rmtree|move|copy\w*)|joblib\.(\w+\.)?dump|requests\.(\w+\.)?(post|put)"
)
_CHANGES = re.compile(  # even where its result is used
    r"pop(item|left)?|setdefault|(partial_)?fit\w*|step|update|train|learn|load_state_dict"
    r"|(set|add|register)_\w+|\w*[a-z]_"
)
_CHANGES_ARGUMENTS = re.compile(r"(set|del)attr|next|heap\w+|\w*[a-z]_")
_MAY_GIVE_ITSELF = re.compile(  # or a view, if what it is given needs no converting
    r"as\w*array|as_?tensor|astype|array|require|to|type|reshape|ravel|flatten|contiguous"
)
_REORDERS = re.compile(r"eval|sort|reverse|shuffle|fill|append|extend|insert|remove|clear|copyto")
_SEEDS = re.compile(r"(\w+_)?seeds?(_everything|_all|_torch)?")
_DRAWS = re.compile(r"rand|shuffle|normal\b|uniform|\binit|sample|permut|choice|dropout|bernoul")
_STARTS = re.compile(r"^torch\.nn\.[A-Z]|^fit")  # from random weights or centres
_ITEMS = ("__getitem__", "__iter__", "__next__")


class Effects:
    def __init__(self, scope: Scope) -> None:
        self.scope, self._tracer = scope, Tracer(scope)

    @classmethod
    def alone(cls, lines: list[ast.stmt], is_looped: bool = False) -> "Effects":
        """Those of a function's lines, going by their text and by no value."""
        block = (ast.While if is_looped else ast.If)(ast.Constant(True), lines, [])
        return cls(Scope(Code(block), lambda _: None, Definitions(lambda _: set())))

    @functools.cached_property
    def called(self) -> list[Code]:
        return self.scope.called()

    @functools.cached_property
    def calls(self) -> list[ast.Call]:
        return [call for code in self.called for call in code.calls]

    def shows(self, call: ast.Call, is_discarded: bool) -> bool:
        """Whether a call only prints, logs, plots or saves what it is given."""
        if self.scope.callees(call) or self._in_memory(call):
            return False
        is_plot = root(self.scope.module_of(call)) in _PLOTTERS
        is_named = is_discarded and _SHOWS.fullmatch(syntax.callee(call))
        return bool(is_plot or is_named or self._is_named_like_a_save(call))

    def _is_named_like_a_save(self, call: ast.Call) -> bool:
        if not _SAVES.fullmatch(name := syntax.callee(call)):
            return False
        # That one gives a program, and writes nothing.
        return not (name == "export" and self.scope.module_of(call).startswith("torch.export"))

    def _in_memory(self, call: ast.Call) -> list[str]:
        """The files and databases in memory that a call may write to."""
        held = [k for k, each in self.scope.bindings.items() if each.snapshot.has & Has.IN_MEMORY]
        name = syntax.callee(call) if held else ""
        if not (name in ("dump", "write", "print") or _SAVES.fullmatch(name)):
            return []
        given = map(syntax.dotted, [*syntax.arguments(call), getattr(call.func, "value", None)])
        return [each for each in given if each in held]

    def is_local(self, call: ast.Call) -> bool:
        """Whether it calls into a module of the user's, whose text is not followed."""
        packages = self.scope.snapshot(root(syntax.dotted(call.func))).packages
        return bool(packages and self.scope.module_of(call))

    def is_of_modules(self, call: ast.Call) -> bool:
        """Whether it may run code of the user's modules, as a method of their classes does too."""
        return bool(self.scope.snapshot(root(syntax.base(call))).packages)

    def given_to_modules(self) -> set[str]:
        """The paths that it hands to the user's modules, which may do anything with them."""

        def given(code: Code) -> Iterator[str]:
            for call in (c for c in code.calls if self.is_local(c) and not self.shows(c, True)):
                yield from (
                    path for each in syntax.arguments(call) for path in self._tracer.origins(each)
                )

        return self._tracer.through(given)

    def learners_in_branches(self) -> set[str]:
        """The models and optimisers that it gives to calls which may not have been made."""
        if not self.scope.code.has_branch:
            return set()
        calls = (c for c in self.scope.code.calls if not (self.shows(c, True) or self._is_idle(c)))
        given = (each for call in calls for each in (call, *syntax.arguments(call)))
        paths = {path for each in given for path in self._tracer.origins(each)}
        return {path for path in paths if self.scope.snapshot(root(path)).has & Has.LEARNER}

    def plots(self) -> bool:
        return any(root(self.scope.module_of(call)) in _PLOTTERS for call in self.calls)

    def returned(self) -> set[str]:
        """The names whose own objects its calls may give back, as a function does in one branch."""

        def given_back(code: Code) -> Iterator[str]:
            for call in (c for c in code.calls if _MAY_GIVE_ITSELF.fullmatch(syntax.callee(c))):
                is_function = self.scope.module_of(call) and call.args
                if syntax.callee(call) not in ("array", "astype") or _has_copy_option(call):
                    for path in self._tracer.origins(call.args[0] if is_function else call):
                        yield from self._tracer.sources(code, path)
            nodes = ast.walk(code.node) if code.has_branch and code is not self.scope.code else ()
            for value in (n.value for n in nodes if isinstance(n, ast.Return) and n.value):
                for part in (value, *ast.iter_child_nodes(value)):
                    is_itself = part is value or isinstance(value, ast.IfExp | ast.Tuple)
                    if is_itself and (path := syntax.dotted(part)):
                        yield from self._tracer.sources(code, path)

        names = map(syntax.callee, self.scope.code.calls)
        may_have = self.scope.functions or any(map(_MAY_GIVE_ITSELF.fullmatch, names))
        return set(map(root, self._tracer.through(given_back))) if may_have else set()

    def writer(self) -> ast.Call | None:
        """The first call that writes a file, uploads, or runs a command, and is not switched off."""
        return next(
            (c for c in self.calls if self.writes(c) and not self._is_switched_off(c)), None
        )

    def _is_switched_off(self, call: ast.Call) -> bool:
        """Whether a function makes it only `if` an option is set, and that is not."""
        for function in (f for f in self.scope.functions if call in of_function(f).calls):
            for block in (each for each in ast.walk(function) if isinstance(each, ast.If)):
                is_inside = any(call is each for line in block.body for each in ast.walk(line))
                if is_inside and self._is_off(function, _option(block.test)):
                    return True
        return False

    def _is_off(self, function: syntax.Function, name: str) -> bool:
        names = (each for each in ast.walk(function) if isinstance(each, ast.Name))
        if any(each.id == name and type(each.ctx) is ast.Store for each in names):
            return False
        if name not in syntax.parameters(function):
            return any(each is None or each is False for each in self.scope.snapshot(name).atom)
        values: list[object] = []
        for call in (each for each in self.calls if function in self.scope.callees(each)):
            given = syntax.defaults(function) | dict(self.scope.bound(call, function))
            is_spread = any(type(each) is ast.Starred for each in call.args)
            is_spread |= any(not each.arg for each in call.keywords)
            values.append(is_spread or getattr(given.get(name), "value", True))
        return bool(values) and all(each is None or each is False for each in values)

    def has_training_loop(self) -> bool:
        """Whether a loop in it updates something, as training does between its checkpoints."""
        inside = (n for code in self.called for loop in code.loops for n in ast.walk(loop))
        return any(
            isinstance(each, ast.AugAssign)
            or (isinstance(each, ast.Call) and _CHANGES.fullmatch(syntax.callee(each)))
            for each in inside
        )

    def writes(self, call: ast.Call) -> bool:
        if found := syntax.magic(call):  # a job guards a script's writes
            return found[0] not in (*syntax.HARMLESS_MAGICS, "run")
        if syntax.base(call) == "get_ipython" and syntax.callee(call) != "get_ipython":
            return not _makes_a_folder(call)
        if self._in_memory(call):
            return False
        return self.saves(call) or bool(_ALSO_WRITE.fullmatch(self.scope.module_of(call)))

    def saves(self, call: ast.Call) -> bool:
        """Whether it writes to a file that it is given."""
        name = syntax.callee(call)
        if name in ("open", "File"):
            modes = (getattr(each, "value", None) for each in syntax.arguments(call))
            return any(
                isinstance(m, str) and re.fullmatch(r"[wax][bt+-]*|r[bt]?\+b?", m) for m in modes
            )
        is_named = self._is_named_like_a_save(call) and syntax.arguments(call)
        return bool(is_named and not (self.scope.callees(call) or self._in_memory(call)))

    def seeded_by(self, call: ast.Call) -> set[str]:
        """The global generators that a call seeds, going by its name."""
        origin = "seed" in (name := syntax.callee(call)) and self.scope.module_of(call)
        if not (origin and _SEEDS.fullmatch(name)) or origin.startswith("torch.cuda"):
            return set()
        return {name for name in SEEDERS if root(name) == root(origin)} or set(SEEDERS)

    @property
    def seeds(self) -> set[str]:
        return set().union(*map(self.seeded_by, self.calls))

    def only_seeds(self) -> bool:
        """Whether it seeds generators, and draws from none."""
        code = self.scope.code
        names = (syntax.callee(call) for call in code.calls if not self._is_idle(call))
        is_simple = isinstance(code.node, ast.Expr | ast.If) and not code.binds
        return is_simple and bool(self.seeds) and all("seed" in name.lower() for name in names)

    def could_draw(self, namespace: dict[str, Any], differs: Callable[[str], bool]) -> bool:
        """Whether it calls a network, or something that goes by a name for drawing numbers.

        The notebook's `namespace` leads to the functions of the user's modules, and `differs` says
        whether a path has another value in a job.
        """
        scope, code = self.scope, self.scope.code
        if self.writer():  # which cannot run again, so only a plain sign counts
            names = (scope.module_of(call) for call in code.calls if code.has_branch)
            return any(".random." in f".{name}" or name.startswith("torch.rand") for name in names)
        options = (k.value for call in code.calls for k in call.keywords if k.arg == "shuffle")
        if any(differs(path) for each in options for path in Code(ast.Expr(each)).reads):
            return True
        local = (call for call in self.calls if self.is_local(call) and not self.shows(call, True))
        paths = (syntax.dotted(call.func).partition(".") for call in local)
        starts = [(namespace.get(name), path) for name, _, path in paths]
        for function, _ in callees.reached(starts, lambda each, _: is_users_code(each)):
            if any(map(_DRAWS.search, code_info(function.__code__).names)):
                return True
        has_items = any(each.has_subscript or each.has_loop for each in self.called)
        has_items |= any(syntax.callee(call) in ("next", "list") for call in self.calls)
        methods = [f for f in scope.functions if has_items and getattr(f, "name", "") in _ITEMS]
        for call in (c for each in scope.called(methods) for c in each.calls):
            name = scope.module_of(call) or syntax.callee(call)
            is_network = scope.snapshot(syntax.dotted(call.func)).has & Has.LEARNER
            if is_network or _DRAWS.search(name) or (code.has_branch and _STARTS.search(name)):
                return True
        return False

    def acts(self) -> bool:
        """Whether it calls anything that does more than show a value."""
        calls = ((call, call in code.discarded) for code in self.called for call in code.calls)
        return any(
            not (self._is_idle(call) or self.shows(call, is_discarded) or syntax.magic(call))
            for call, is_discarded in calls
            if syntax.dotted(call.func) != "get_ipython"
        )

    def _is_idle(self, call: ast.Call) -> bool:
        return syntax.dotted(call.func) in PURE or syntax.callee(call) == "is_available"

    @functools.cached_property
    def only_computes(self) -> bool:
        """Whether a glance shows that `changes` and `given_to_modules` have nothing."""
        scope, code = self.scope, self.scope.code
        has_code = scope.functions or any(
            each.snapshot.packages for each in scope.bindings.values()
        )
        return not (has_code or code.stores or code.edits or code.discarded) and not any(
            _may_change(syntax.callee(call)) or any(each.arg == "out" for each in call.keywords)
            for call in code.calls
        )

    def changes(self, by_libraries: bool) -> set[str]:
        """The paths that it could change in place, and the names that its functions assign.

        `by_libraries` adds what it hands to a library's function for no result.
        """
        found = self._tracer.through(lambda code: self._changed(code, by_libraries), is_deep=True)
        snapshots = [self.scope.snapshot(root(path)) for path in found]
        packages = {root(each.home) for each in snapshots} - {"", "os"}
        return (found - {""}) | set(map(name_of, packages))

    @functools.cached_property
    def plain_changes(self) -> set[str]:
        """The paths that its words say it changes in place."""

        def changed(code: Code) -> Iterator[str]:
            yield from (*code.edits, *code.stores)
            for call in code.calls:
                name = syntax.callee(call)
                is_said = _CHANGES.fullmatch(name) or _REORDERS.fullmatch(name)
                yield from self._changed_by(call, bool(is_said and call in code.discarded), True)

        return self._tracer.through(changed) - {""}

    def given_to_kernels(self) -> set[str]:
        """The paths that it hands to GPU code whose writes PyTorch does not count, as `add[grid](x)`."""

        def given(code: Code) -> Iterator[str]:
            for call in code.calls:
                if type(call.func) is ast.Subscript or syntax.callee(call) == "batch_norm":
                    yield from (p for a in syntax.arguments(call) for p in self._tracer.origins(a))

        return self._tracer.through(given)

    def receivers(self) -> set[str]:
        """The paths whose methods it calls, other than to show them or to select rows."""

        def received(code: Code) -> Iterator[str]:
            for call in (c for c in code.calls if not (self.shows(c, True) or _selects(c))):
                if isinstance(call.func, ast.Attribute) and not self.scope.module_of(call):
                    yield from self._tracer.origins(call.func.value)

        return self._tracer.through(received)

    def _changed(self, code: Code, by_libraries: bool) -> Iterator[str]:
        is_new = syntax.is_constructor(code.node)  # whose own attributes are no change
        own = [each.arg for each in code.node.args.args[:1]] if is_new else []  # type: ignore[union-attr]
        paths = [*(p for p in code.stores if p.rpartition(".")[0] not in own), *code.edits]
        for call in code.calls:
            if not self.scope.callees(call):
                paths += self._changed_by(call, call in code.discarded, by_libraries)
        for path in paths:
            if "environ" not in path.split("."):
                yield from self._tracer.sources(code, path)
            elif not is_hash_seed(path):
                yield ENVIRONMENT
        yield from code.binds if code is not self.scope.code else ()

    def _changed_by(self, call: ast.Call, is_discarded: bool, by_libraries: bool) -> Iterator[str]:
        name, origin = syntax.callee(call), self.scope.module_of(call)
        if syntax.magic_name(call) in ("env", "set_env", "cd") or name in ("putenv", "chdir"):
            yield ENVIRONMENT
        yield SYSTEM * _makes_a_folder(call)
        if self.shows(call, is_discarded) or self.seeded_by(call) or self.writes(call):
            return
        if written := self._in_memory(call):
            yield from written
            return
        yield from (syntax.base(each.value) for each in call.keywords if each.arg == "out")
        is_method = isinstance(call.func, ast.Attribute) and not origin
        is_local = self.is_local(call)
        if is_method or ".environ." in origin:
            if is_discarded or _CHANGES.fullmatch(name):
                yield from self._tracer.origins(getattr(call.func, "value", call)) or [origin]
        elif _CHANGES_ARGUMENTS.fullmatch(name) or (is_discarded and by_libraries):
            given = [path for each in syntax.arguments(call) for path in self._tracer.origins(each)]
            yield from given
            takes_data = any(self.scope.snapshot(root(path)).identity for path in given)
            if origin and (is_local or not takes_data):
                yield SYSTEM if root(origin) in sys.stdlib_module_names else name_of(root(origin))


@functools.lru_cache(maxsize=4096)
def _may_change(callee: str) -> bool:
    others = ("putenv", "chdir", "run_line_magic", "run_cell_magic")
    return callee in others or any(
        each.fullmatch(callee) for each in (_CHANGES, _CHANGES_ARGUMENTS)
    )


def is_hash_seed(path: str) -> bool:
    """Seeding helpers set that variable, though by then it can change nothing in this process."""
    return path.endswith("environ.PYTHONHASHSEED")


def _makes_a_folder(call: ast.Call) -> bool:
    """Whether it is a `!mkdir -p` line, which harms nothing if it runs again."""
    line = str(getattr(call.args[0], "value", "")) if call.args else ""
    return syntax.callee(call) == "system" and bool(re.fullmatch(r"\s*mkdir -p [^;&|<>`]+", line))


def _option(test: ast.expr) -> str:
    """The name in `if name` or `if name is not None`."""
    match test:
        case ast.Name(name) | ast.Compare(ast.Name(name), [ast.IsNot()], [ast.Constant(None)]):
            return name
    return ""


def _has_copy_option(call: ast.Call) -> bool:
    return any(each.arg == "copy" for each in call.keywords)


def _selects(call: ast.Call) -> bool:
    texts = (str(getattr(node, "value", "")) for node in ast.walk(call))
    return any(re.match(r"(?i)\s*select\s", text) for text in texts)
