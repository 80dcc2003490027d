"""What one statement or function reads, binds and calls, from its text."""

import ast
import functools
import re
from collections.abc import Callable, Iterable
from types import CodeType

from . import syntax
from .bytecode import code_info, names_in_code
from .syntax import Function, Source, root

_FIELD = re.compile(r"\{[^{}]*\}|[$@]\w+")  # in a shell command, or a DataFrame's query
_PATH = re.compile(r"[^\W\d][\w.]*")
_KEY = re.compile(r"""\[['"](\w+)['"]\]""")
_LOOKUPS = {"globals", "locals", "eval", "exec"}
_RUNS_CODE = {"timeit", "prun", "lprun", "mprun", "memit", "debug"}  # magics
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_PLAIN_DECORATORS = {"dataclass", "staticmethod", "classmethod", "property"}
PURE = {
    *("len", "range", "int", "float", "str", "bool", "round", "abs", "type", "isinstance", "repr"),
    *("min", "max", "sum", "dict", "list", "tuple", "set", "sorted"),
}
Names = frozenset[str]


class Code:
    """The notebook's names that running a statement, or calling a function, may use.

    The functions that it calls are not included: which those are depends on the notebook's values.
    """

    def __init__(self, node: ast.stmt | Function, as_function: bool = False) -> None:
        self.node = node
        self.reads: dict[str, Names] = {}  # by path, the names that are sure to be assigned by then
        self.binds: set[str] = set()
        self.stores: set[str] = set()  # the paths that it assigns, other than plain names
        self.holders: set[str] = set()  # the names that those start from, unless it made them
        self.edits: set[str] = set()  # the paths whose values it changes in a way that has no path
        self.calls: list[ast.Call] = []
        self.functions: list[Function] = []  # that it defines
        self.texts: list[ast.expr] = []  # literal texts, and what may put them together
        self.looks_up = False  # it finds names by their text, as `globals()` does
        self.binds_unnamed = False  # as a magic or `import *` may
        self.imports: set[str] = set()  # packages
        self.discarded: set[ast.Call] = set()  # the calls whose results it does not use
        self.entered: set[ast.expr] = set()  # by `with`, which undoes what they set
        self.classes: dict[Function, str] = {}  # of the methods that it defines
        self.has_branch = self.has_loop = self.has_subscript = False
        self.mentions: dict[str, int] = {}  # how often each path is read
        if as_function:
            assert isinstance(node, Function)
            self.sure = self._function(node)
        else:
            assert isinstance(node, ast.stmt)
            self.sure = self._block([node], frozenset())  # the names that it is sure to bind
        if self.texts:
            self._read_texts()

    @property
    def only_defines(self) -> bool:
        """Whether it gives its functions a name, and calls none of them."""
        node = self.node
        if not isinstance(node, syntax.DEFINITIONS):
            return not self.calls and not self.has_loop
        decorators = (syntax.leaf(syntax.base(each)) for each in node.decorator_list)
        return _PLAIN_DECORATORS.issuperset(decorators)

    @property
    def is_plain(self) -> bool:
        """Whether its text says all that it does."""
        calls = (syntax.dotted(call.func) for call in self.calls)
        is_simple = not (self.stores or self.edits or self.has_loop)
        return is_simple and all(each in PURE or each.endswith("dataclass") for each in calls)

    @property
    def shape(self) -> object:
        """The same for two statements of one text, and much quicker to get than that."""
        return *self.reads, *sorted(self.stores)

    @property
    def runs_script(self) -> bool:
        return any(syntax.magic_name(call) == "run" for call in self.calls)

    @property
    def loops(self) -> list[ast.AST]:
        return [node for node in ast.walk(self.node) if isinstance(node, syntax.LOOPS)]

    @property
    def strings(self) -> list[str]:
        values = (getattr(each, "value", None) for each in self.texts)
        return [each for each in values if isinstance(each, str)]

    def _function(self, node: Function) -> Names:
        body = node.body if isinstance(node.body, list) else [ast.Expr(node.body)]
        self._block(body, frozenset())
        for inner in map(of_function, self.functions):
            self.reads |= dict.fromkeys(inner.reads, frozenset())
            self.mentions |= {k: n + self.mentions.get(k, 0) for k, n in inner.mentions.items()}
            self.looks_up |= inner.looks_up
            self.imports |= inner.imports
        shared = {n for each in ast.walk(node) if isinstance(each, ast.Global) for n in each.names}
        own = (self.binds | set(syntax.parameters(node))) - shared
        self.reads = {k: frozenset() for k in self.reads if root(k) not in own}
        self.reads |= {k: frozenset() for k in self.stores if root(k) not in own}
        self.binds = shared
        return frozenset()

    def _block(self, statements: Iterable[ast.stmt], known: Names) -> Names:
        for node in statements:
            known = self._statement(node, known)
        return known

    def _statement(self, node: ast.stmt, known: Names) -> Names:
        self.discarded.update(_discarded(node))
        match node:
            case ast.Assign():
                return self._visit(node.targets, self._visit([node.value], known))
            case ast.Expr():
                return self._visit([node.value], known)
            case ast.For() | ast.AsyncFor():
                self.has_loop = True
                inside = self._visit([node.target], self._visit([node.iter], known))
                after = self._block(node.body, inside)
                self._block(node.orelse, known)
                # The notebook's old value of a loop's own variable is never what is meant.
                loops = [each for each in ast.walk(node) if isinstance(each, ast.For)]
                own = {name for each in loops for name, _ in syntax.assignments(each)}
                return known | (after & own)
            case ast.If() | ast.While():
                self.has_loop |= isinstance(node, ast.While)
                self._visit([node.test], known)
                if ast.unparse(node.test) in ("__name__ == '__main__'", "True"):
                    return self._block(node.body, known)
                self.has_branch = True
                return self._block(node.body, known) & self._block(node.orelse, known)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    self.entered.add(item.context_expr)
                    known = self._visit([item.context_expr, item.optional_vars], known)
                after = self._block(node.body, known)
                swallows = any("suppress" in syntax.base(each.context_expr) for each in node.items)
                return known if swallows else after
            case ast.ClassDef():
                self._visit([*node.bases, *node.keywords, *node.decorator_list], known)
                outside = set(self.binds)
                self._block(node.body, known)
                self.binds = outside
                self.classes |= {n: node.name for n in node.body if isinstance(n, syntax.FUNCTIONS)}
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.functions.append(node)
                self._visit([node.args, node.returns, *node.decorator_list], known)
            case ast.Import() | ast.ImportFrom():
                self.binds_unnamed |= node.names[0].name == "*"
                module = getattr(node, "module", None)
                self.imports |= {root(module or each.name) for each in node.names}
            case ast.AugAssign():
                self._read(path := syntax.base(node.target), known)
                self.edits.add(path)
                return self._visit([node.target], self._visit([node.value], known))
            case ast.AnnAssign(value=None):
                return self._visit([node.annotation], known)
            case ast.AnnAssign():
                return self._visit([node.target], self._visit([node.value, node.annotation], known))
            case _ if inner := syntax.blocks(node):
                self.has_branch = True
                clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
                heads = [getattr(node, "subject", None)]
                heads += [
                    getattr(c, k, None) for c in clauses for k in ("type", "pattern", "guard")
                ]
                self._visit(heads, known)
                parts = (part for c in clauses for part in (c, *ast.walk(getattr(c, "pattern", c))))
                caught = {getattr(part, "name", None) for part in parts}
                inside = known | {name for name in caught if isinstance(name, str)}
                for block in inner:
                    self._block(block, inside)
                return known
            case _:
                return self._visit([node], known)
        names = {name for name, _ in syntax.assignments(node)} - {"*"}
        self.binds |= names
        return known | names

    def _visit(self, parts: Iterable[ast.AST | None], known: Names) -> Names:
        """Note what expressions do. Returns the names that are sure to be assigned after them."""
        pending, bound = [part for part in parts if part], set[str]()
        for node in pending:
            if isinstance(node, ast.Name):
                self._read(node.id, known) if type(node.ctx) is ast.Load else bound.add(node.id)
                continue
            if type(node) is ast.Constant:
                self.texts += [node] * isinstance(node.value, str)
                continue
            is_stored = type(getattr(node, "ctx", None)) in (ast.Store, ast.Del)
            self.has_subscript |= isinstance(node, ast.Subscript)
            if isinstance(node, ast.Call):
                self._call(node)
            if found := isinstance(node, ast.Call) and syntax.magic(node):
                self._magic(*found)
            elif path := syntax.dotted(node):
                if type(getattr(node, "ctx", None)) is ast.Store:
                    self.stores.add(path)
                    self.holders |= {root(path)} - known
                else:
                    self._read(path, known)
                    self.edits |= {path} if is_stored else set()
            elif isinstance(node, ast.Lambda):
                self.functions.append(node)
                pending.append(node.args)
            elif isinstance(node, _COMPREHENSIONS):
                self._comprehension(node, known)
            elif isinstance(node, ast.NamedExpr):
                self.binds.add(node.target.id)
                pending.append(node.value)
            else:
                if is_stored and isinstance(node, ast.Attribute | ast.Subscript):
                    self.edits.add(syntax.base(node))
                self.has_branch |= isinstance(node, ast.IfExp | ast.BoolOp)
                self.texts += [node] if isinstance(node, ast.JoinedStr | ast.BinOp) else []
                pending += ast.iter_child_nodes(node)
        self.binds |= bound
        return known | bound if bound else known

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, known: Names
    ) -> None:
        self.has_loop = True
        for each in node.generators:
            self._visit([each.iter], known)
            known |= {name for name, _ in syntax.unpacked(each.target, None)}
            self._visit(each.ifs, known)
        self._visit([getattr(node, part, None) for part in ("elt", "key", "value")], known)

    def _call(self, node: ast.Call) -> None:
        self.calls.append(node)
        name = syntax.dotted(node.func)
        self.looks_up |= name in _LOOKUPS or (name == "vars" and not node.args)
        self.texts += [node] * (syntax.callee(node) in ("join", "Path", "format"))

    def _magic(self, name: str, line: str, cell: str) -> None:
        runs_code = name in _RUNS_CODE or (name == "run" and line.startswith("-i"))
        self.binds_unnamed, self.looks_up = True, self.looks_up or runs_code
        self.reads.setdefault("get_ipython", frozenset())
        if not name.startswith("gpu_"):
            self.texts += map(ast.Constant, [line, cell] if runs_code else [line])

    def _read(self, path: str, known: Names) -> None:
        self.mentions[path] = self.mentions.get(path, 0) + 1
        if path and root(path) not in known:
            self.reads[path] = self.reads.get(path, known) & known

    def _read_texts(self) -> None:
        """Add the names that it may reach through texts: `eval("f(x)")`, `!echo {x}`, `"a < @x"`."""
        text, words = " ".join(self.strings), list[str]()
        if self.looks_up:
            words = sorted(names_in_code(self.strings))
        elif "get_ipython" in self.reads or any(
            syntax.callee(each) in ("query", "eval") for each in self.calls
        ):
            words = _PATH.findall(_KEY.sub(r".\1", " ".join(_FIELD.findall(text))))
        self.reads = dict.fromkeys(words, frozenset[str]()) | self.reads


def _discarded(node: ast.stmt) -> list[ast.Call]:
    """The call that a statement makes for no result, also as `_ = f()` or `[f(x) for x in xs]`."""
    match node:
        case ast.Expr(value) | ast.Assign([ast.Name("_")], value):
            match value:
                case ast.Await(ast.Call() as call) | ast.ListComp(ast.Call() as call):
                    return [call]
                case ast.Call():
                    return [value]
    return []


@functools.lru_cache(maxsize=8192)
def of_function(node: Function) -> Code:
    return Code(node, as_function=True)


class Definitions:
    """Finds the text of the notebook's functions, and the local packages behind others."""

    def __init__(self, imported_by: Callable[[set[str]], set[str]]) -> None:
        self.imported_by = imported_by
        self.sources: dict[Function, Source] = {}
        self.classes: dict[Function, str] = {}  # of the methods
        self._by_line: dict[tuple[str, int], list[tuple[str, Function]]] = {}
        self._by_code: dict[tuple[CodeType, str], list[Function]] = {}

    def add(self, code: Code, source: Source, filename: str = "", shift: int = 0) -> None:
        """Note a statement's functions. Python compiled them in `filename`, `shift` lines higher."""
        self.classes |= code.classes
        for outer in code.functions:
            self.sources[outer] = source
            first = [*getattr(outer, "decorator_list", ()), outer][0]
            key = getattr(outer, "name", "<lambda>"), first.lineno - shift
            self._by_line.setdefault(key, []).append((filename, outer))

    def of(self, code: CodeType) -> list[Function]:
        """The functions that the code may have been compiled from. One, but for look-alikes."""
        if (key := (code, code.co_filename)) not in self._by_code:
            found = self._by_line.get((code.co_name, code.co_firstlineno), [])
            here = [node for name, node in found if name == code.co_filename]
            nodes = here or [node for name, node in found if not name]
            latest = self.sources[nodes[-1]] if nodes else None
            nodes = [node for node in nodes if self.sources[node] is latest]
            self._by_code[key] = nodes or [reader_of(code_info(code).globals)]
        return self._by_code[key]


def reader_of(names: Iterable[str]) -> Function:
    """A function that reads those globals, to stand for code that has no text, as a closure's."""
    used = ast.Tuple([ast.Name(name, ast.Load()) for name in sorted(names)], ast.Load())
    return ast.fix_missing_locations(
        ast.Lambda(ast.arguments([], [], None, [], [], None, []), used)
    )
