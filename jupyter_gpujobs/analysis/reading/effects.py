"""What a statement could do, whatever it did when it ran: change, seed, show, or write."""

import ast
import builtins
import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator

from ..generators import SEEDERS
from ..snapshots import DEFINITION, Has, is_package, name_of
from . import syntax
from .code import PURE, Code, of_function
from .scope import Scope
from .syntax import Function, root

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
_REARRANGES = re.compile(r"to|cuda|cpu|float|astype|reshape|view|shuffle|permutation|split|fold_in")
_TRAINS = re.compile(r"(?i)train|fit|optim|run|main|learn|epoch|loop|sgd|descen")
_PASSES_ON = {"zip", "enumerate", "list", "tuple", "iter", "next", "reversed", "getattr", "vars"}


class Effects:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    @functools.cached_property
    def called(self) -> list[Code]:
        return self.scope.called()

    @functools.cached_property
    def _calls(self) -> list[tuple[Code, ast.Call]]:
        return [(code, call) for code in self.called for call in code.calls]

    @property
    def calls(self) -> list[ast.Call]:
        return [call for _, call in self._calls]

    def shows(self, call: ast.Call, is_discarded: bool) -> bool:
        """Whether a call only prints, logs, plots or saves what it is given."""
        if self.scope.callees(call):
            return False
        is_plot = root(self.scope.module_of(call)) in _PLOTTERS
        is_named = is_discarded and _SHOWS.fullmatch(syntax.callee(call))
        return bool(is_plot or is_named or _SAVES.fullmatch(syntax.callee(call)))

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
                yield from (path for each in syntax.arguments(call) for path in self._origins(each))

        return self._through(given)

    def learners_in_branches(self) -> set[str]:
        """The models and optimisers that it gives to calls which may not have been made."""
        if not self.scope.code.has_branch or self.writer():
            return set()
        calls = (c for c in self.scope.code.calls if not (self.shows(c, True) or self._is_idle(c)))
        given = (each for call in calls for each in (call, *syntax.arguments(call)))
        paths = {path for each in given for path in self._origins(each)}
        return {path for path in paths if self.scope.snapshot(root(path)).has & Has.LEARNER}

    def plots(self) -> bool:
        return any(root(self.scope.module_of(call)) in _PLOTTERS for call in self.calls)

    def returned(self) -> set[str]:
        """The names whose own objects its calls may give back, as a function does in one branch."""

        def given_back(code: Code) -> Iterator[str]:
            for call in (c for c in code.calls if _MAY_GIVE_ITSELF.fullmatch(syntax.callee(c))):
                is_function = self.scope.module_of(call) and call.args
                if syntax.callee(call) not in ("array", "astype") or _has_copy_option(call):
                    for path in self._origins(call.args[0] if is_function else call):
                        yield from self._sources(code, path)
            nodes = ast.walk(code.node) if code.has_branch and code is not self.scope.code else ()
            for value in (n.value for n in nodes if isinstance(n, ast.Return) and n.value):
                for part in (value, *ast.iter_child_nodes(value)):
                    is_itself = part is value or isinstance(value, ast.IfExp | ast.Tuple)
                    if is_itself and (path := syntax.dotted(part)):
                        yield from self._sources(code, path)

        return set(map(root, self._through(given_back))) if self.scope.code.calls else set()

    def _is_chosen(self, call: ast.Call) -> bool:
        """Whether it calls a function's or a loop's own variable, as `f(x) for f in steps` does."""
        name = getattr(call.func, "id", "")
        return bool(name and not (self.scope.snapshot(name).kind or hasattr(builtins, name)))

    def writer(self) -> ast.Call | None:
        """The first call that writes a file, uploads, or runs a command."""
        return next((call for _, call in self._calls if self.writes(call)), None)

    def writes(self, call: ast.Call) -> bool:
        if found := syntax.magic(call):
            return found[0] not in syntax.HARMLESS_MAGICS
        if syntax.base(call) == "get_ipython" and syntax.callee(call) != "get_ipython":
            return True
        return self.saves(call) or bool(_ALSO_WRITE.fullmatch(self.scope.module_of(call)))

    def saves(self, call: ast.Call) -> bool:
        """Whether it writes to a file that it is given."""
        name = syntax.callee(call)
        if name in ("open", "File"):
            modes = (getattr(each, "value", None) for each in syntax.arguments(call))
            return any(
                isinstance(m, str) and re.fullmatch(r"[wax][bt+-]*|r[bt]?\+b?", m) for m in modes
            )
        is_named = _SAVES.fullmatch(name) and syntax.arguments(call)
        return bool(is_named and not self.scope.callees(call))

    def seeded_by(self, call: ast.Call) -> set[str]:
        """The global generators that a call seeds, going by its name."""
        origin = self.scope.module_of(call)
        if not (origin and _SEEDS.fullmatch(syntax.callee(call))) or origin.startswith(
            "torch.cuda"
        ):
            return set()
        return {name for name in SEEDERS if root(name) == root(origin)} or set(SEEDERS)

    @functools.cached_property
    def seeds(self) -> set[str]:
        return {name for _, call in self._calls for name in self.seeded_by(call)}

    def only_seeds(self) -> bool:
        """Whether it seeds generators, and draws from none."""
        node = self.scope.code.node
        calls = [(code, call) for code, call in self._calls if code is self.scope.code]
        names = (syntax.callee(call) for _, call in calls if not self._is_idle(call))
        is_simple = isinstance(node, ast.Expr | ast.If) and not self.scope.code.binds
        return is_simple and bool(self.seeds) and all("seed" in name.lower() for name in names)

    def could_draw(self) -> bool:
        """Whether it calls a network, or something that goes by a name for drawing numbers."""
        return any(
            _DRAWS.search(self.scope.module_of(call) or syntax.callee(call))
            or self.scope.snapshot(syntax.dotted(call.func)).has & Has.LEARNER
            for call in self.calls
        )

    def acts(self) -> bool:
        """Whether it calls anything that does more than show a value."""
        calls = ((call, call in code.discarded) for code, call in self._calls)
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
        found = self._through(lambda code: self._changed(code, by_libraries), is_deep=True)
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

        return self._through(changed)

    def receivers(self) -> set[str]:
        """The paths whose methods it calls, other than to show them or to select rows."""

        def received(code: Code) -> Iterator[str]:
            for call in (c for c in code.calls if not (self.shows(c, True) or _selects(c))):
                if isinstance(call.func, ast.Attribute) and not self.scope.module_of(call):
                    yield from self._origins(call.func.value)

        return self._through(received)

    def updates(self) -> set[str]:
        """The paths that it updates from their own values in a loop, as training does to weights."""
        in_loops = {id(n) for code in self.called for loop in _loops(code) for n in ast.walk(loop)}
        looped = {f for _, c in self._calls if id(c) in in_loops for f in self.scope.callees(c)}

        def updated(code: Code) -> Iterator[str]:
            is_training = code is self.scope.code or _TRAINS.search(getattr(code.node, "name", ""))
            for node in ast.walk(code.node):
                is_looped = id(node) in in_loops
                if isinstance(node, ast.AugAssign) and (is_looped or code.node in looped):
                    yield from self._sources(code, syntax.base(node.target))
                elif isinstance(node, ast.Assign) and (
                    (is_looped and is_training)
                    or (code.node in looped and isinstance(node.targets[0], ast.Subscript))
                ):
                    yield from _carried(node)

        return self._through(updated)

    def _through(self, own: Callable[[Code], Iterable[str]], is_deep: bool = False) -> set[str]:
        """What `own` finds in the statement and the functions it calls, as the notebook names it.

        With `is_deep`, that is also followed into new objects, and past `*` and `**`.
        """
        shared: set[str] = set()

        def within(code: Code, above: tuple[Function, ...]) -> set[str]:
            found = set(own(code))
            for call in code.calls if len(above) < 8 else ():
                callees = self.scope.callees(call) or self._choices(call)
                for function in (f for f in callees or self._callbacks(call) if f not in above):
                    inner = of_function(function)
                    given = dict(self.scope.bound(call, function)) if callees else {}
                    for path in within(inner, (*above, function)):
                        if is_deep and callees:
                            for each in self._indirectly(code, call, function, path):
                                found.update(self._sources(code, each))
                        if root(path) in given:
                            outer = syntax.dotted(given[root(path)])
                            paths = [outer + path[len(root(path)) :]] if outer else []
                            for each in paths or self._origins(given[root(path)]):
                                found.update(self._sources(code, each))
                        elif root(path) in inner.binds or self._is_global(inner, root(path)):
                            (found if function in code.functions else shared).add(path)
            return found

        return within(self.scope.code, ()) | shared

    def _indirectly(self, code: Code, call: ast.Call, function: Function, path: str) -> list[str]:
        """What a function's own path may lead into, other than the argument of that name."""
        name, parameters = root(path), syntax.parameters(function)
        given, attribute = dict(self.scope.bound(call, function)), root(path.partition(".")[2])
        if name not in parameters:
            return []
        if _is_constructor(function) and name == parameters[0]:
            return self._kept_as(call, attribute)
        if name in given:
            holder = syntax.dotted(given[name])
            lines = (line for line in ast.walk(code.node) if holder)
            values = (v for line in lines for t, v in syntax.assignments(line) if t == holder)
            makers = (each for each in (given[name], *values) if isinstance(each, ast.Call))
            return [each for maker in makers for each in self._kept_as(maker, attribute)]
        is_spread = any(type(each) is ast.Starred for each in call.args)
        is_spread |= any(not each.arg for each in call.keywords)
        is_spread |= syntax.callee(call) != getattr(function, "name", "") and not _is_constructor(
            function
        )
        default = syntax.defaults(function).get(name)
        if default and not is_spread:
            return [] if isinstance(default, ast.Constant) else [syntax.base(call)]
        return [each.id for each in ast.walk(call) if isinstance(each, ast.Name)]

    def _kept_as(self, call: ast.Call, attribute: str) -> list[str]:
        """What a new object of the notebook's has as that attribute: an argument, or its class's."""
        makers = list(filter(_is_constructor, self.scope.callees(call))) if attribute else []
        found = []
        for maker in makers:
            given = dict(self.scope.bound(call, maker))
            for target, value in (p for n in ast.walk(maker) for p in syntax.assignments(n)):
                if value and target.partition(".")[2] == attribute:
                    arguments = (given[root(p)] for p in self._origins(value) if root(p) in given)
                    found += [path for each in arguments for path in self._origins(each)]
        is_the_classes = makers and attribute in self.scope.snapshot(syntax.base(call)).fields
        return [*found, syntax.base(call)] if is_the_classes else found

    def _choices(self, call: ast.Call) -> list[Function]:
        """The notebook's functions that are kept in its tables, if the call may be of one of those."""
        scope = self.scope
        tables = scope.bindings if scope.functions and self._is_chosen(call) else ()
        held = (f for n in tables if scope.snapshot(n).kind != DEFINITION for f in scope.held(n))
        return [each for each in dict.fromkeys(held) if each not in scope.definitions.classes]

    def _callbacks(self, call: ast.Call) -> list[Function]:
        """The notebook's functions that a library is given to call."""
        found: list[Function] = []
        for each in syntax.arguments(call):
            if isinstance(each, ast.Lambda):
                found.append(each)
            elif isinstance(each, ast.Name) and self.scope.snapshot(each.id).kind == DEFINITION:
                found += [f for f in self.scope.held(each.id) if getattr(f, "name", "") == each.id]
        return found

    def _is_global(self, function: Code, name: str) -> bool:
        return is_package(name) or any(root(path) == name for path in function.reads)

    def _changed(self, code: Code, by_libraries: bool) -> Iterator[str]:
        is_new = _is_constructor(code.node)  # which changes nothing by giving its object attributes
        own = [each.arg for each in code.node.args.args[:1]] if is_new else []  # type: ignore[union-attr]
        paths = [*(p for p in code.stores if p.rpartition(".")[0] not in own), *code.edits]
        for call in code.calls:
            if not self.scope.callees(call):
                paths += self._changed_by(call, call in code.discarded, by_libraries)
        for path in paths:
            yield from self._sources(code, path)
            yield ENVIRONMENT * ("environ" in path.split("."))
        yield from code.binds if code is not self.scope.code else ()

    def _changed_by(self, call: ast.Call, is_discarded: bool, by_libraries: bool) -> Iterator[str]:
        name, origin = syntax.callee(call), self.scope.module_of(call)
        if (syntax.magic(call) or [""])[0] in ("env", "set_env", "cd") or name in (
            "putenv",
            "chdir",
        ):
            yield ENVIRONMENT
        if self.shows(call, is_discarded) or self.seeded_by(call) or self.writes(call):
            return
        yield from (syntax.base(each.value) for each in call.keywords if each.arg == "out")
        is_method = isinstance(call.func, ast.Attribute) and not origin
        is_local = self.is_local(call)
        if is_method or ".environ." in origin:
            if is_discarded or _CHANGES.fullmatch(name):
                yield from self._origins(getattr(call.func, "value", call)) or [origin]
        elif _CHANGES_ARGUMENTS.fullmatch(name) or (is_discarded and by_libraries):
            given = [path for each in syntax.arguments(call) for path in self._origins(each)]
            yield from given
            takes_data = any(self.scope.snapshot(root(path)).identity for path in given)
            if origin and (is_local or not takes_data):
                yield SYSTEM if root(origin) in sys.stdlib_module_names else name_of(root(origin))

    def _origins(self, node: ast.AST) -> list[str]:
        """The paths whose values an expression may be a part of."""
        if isinstance(node, ast.Tuple | ast.List):
            return [path for each in node.elts for path in self._origins(each)]
        if isinstance(node, ast.IfExp):
            return self._origins(node.body) + self._origins(node.orelse)
        if path := syntax.dotted(node):
            return [path]
        if isinstance(node, ast.Call):
            if syntax.callee(node) in _PASSES_ON or syntax.callee(node) == "tqdm":
                return [path for each in node.args for path in self._origins(each)]
            is_method = isinstance(node.func, ast.Attribute) and not self.scope.module_of(node)
            return self._origins(getattr(node.func, "value", node)) if is_method else []
        inner = isinstance(node, ast.Attribute | ast.Subscript | ast.Starred)
        return self._origins(getattr(node, "value", node)) if inner else []

    def _sources(self, code: Code, path: str) -> Iterator[str]:
        """The path, and those that its first name was taken from within the code."""
        yield path
        pending = [root(path)]
        for name in pending:
            for node in ast.walk(code.node):
                value = getattr(node, "iter", None) or getattr(node, "value", None)
                targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
                names = (n for each in targets for n, _ in syntax.unpacked(each, None))
                if value and not isinstance(node, ast.AugAssign) and name in names:
                    yield from (origins := self._origins(value))
                    pending += [root(each) for each in origins if root(each) not in pending]


@functools.lru_cache(maxsize=4096)
def _may_change(callee: str) -> bool:
    others = ("putenv", "chdir", "run_line_magic", "run_cell_magic")
    return callee in others or any(
        each.fullmatch(callee) for each in (_CHANGES, _CHANGES_ARGUMENTS)
    )


def _is_constructor(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name in syntax.CONSTRUCTORS


def _has_copy_option(call: ast.Call) -> bool:
    return any(each.arg == "copy" for each in call.keywords)


def _selects(call: ast.Call) -> bool:
    texts = (str(getattr(node, "value", "")) for node in ast.walk(call))
    return any(re.match(r"(?i)\s*select\s", text) for text in texts)


def _loops(code: Code) -> list[ast.AST]:
    return [node for node in ast.walk(code.node) if isinstance(node, syntax.LOOPS)]


def _carried(node: ast.Assign) -> set[str]:
    """The names that an assignment works out from themselves."""
    value = node.value
    if isinstance(value, ast.Subscript | ast.Tuple):
        return set()
    if isinstance(value, ast.Call) and _REARRANGES.fullmatch(syntax.callee(value)):
        return set()
    read = {each.id for each in ast.walk(value) if isinstance(each, ast.Name)}
    targets = (part for each in node.targets for part in getattr(each, "elts", [each]))
    return {name for each in targets if (name := root(syntax.base(each))) in read}
