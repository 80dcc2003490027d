"""A class is rebuilt as its metaclass, its bases' hooks and its slots made it, in both directions."""

import pytest
from cells import compare, play

FRAMEWORK = """
# framework.py
import dataclasses, weakref
seen = weakref.WeakKeyDictionary()
class Meta(type):
    def __new__(meta, name, bases, body):
        cls = super().__new__(meta, name, bases, body)
        seen[cls] = [*body.get("__annotations__", ()), body.get("scale"), "run" in body]
        return cls
class Record:
    def __init_subclass__(cls):
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))
        seen[cls] = [(field.name, dict(field.metadata)) for field in fields]
class Measured(type):
    def __init__(cls, name, bases, body):
        seen[cls] = body["size"]() if "size" in body else 0
---
"""
REGISTRY = """
# zoo.py
import typing
by_key, names = {}, []
class Model(typing.Generic[typing.AnyStr]):
    def __init_subclass__(cls, key=None):
        by_key[key or cls.__name__] = cls
        names.append(cls.__name__)
class Scaled(type):
    def __new__(meta, name, bases, body, scale):
        names.append(name * scale)
        return super().__new__(meta, name, bases, body)
---
import multiprocessing, zoo
class Small(zoo.Model[str], key="s"): pass
class Large(Small): pass
class Odd(metaclass=zoo.Scaled, scale=2): pass
def listed():
    return list(zoo.by_key), [*zoo.names], zoo.by_key["s"] is Small, Odd.__name__
"""
CASES = {
    "a module's metaclass": (
        """
import framework
class Model(metaclass=framework.Meta):
    width: int
    scale = 2
    def run(self):
        return super().__repr__()
def work():
    return framework.seen[Model]
        """,
        ["width", 2, True],
    ),
    "a module's hook, and fields that lead back to the class": (
        """
import dataclasses, typing, framework
class Node(framework.Record):
    limit: typing.ClassVar[int] = 3
    size: int = dataclasses.field(default=1, metadata={"static": True})
    parts: list = dataclasses.field(default_factory=lambda: [Node.limit])
def work():
    return framework.seen[Node], Node().parts
        """,
        ([("size", {"static": True}), ("parts", {})], [3]),
    ),
    "the notebook's own metaclass": (
        """
names = []
class Meta(type):
    def __new__(meta, name, bases, body, suffix):
        names.append(body["title"] + suffix)
        return super().__new__(meta, name, bases, body)
    def __init__(cls, *arguments, suffix): pass
class Model(metaclass=Meta, suffix="!"):
    title = "net"
def work():
    return names, Model.title, type(Model) is Meta
        """,
        (["net!"], "net", True),
    ),
    "slots": (
        """
class Point:
    __slots__ = ("x", "__hidden")
    def __init__(self):
        self.x = self.__hidden = 1
point = Point()
def work():
    return point.x, point._Point__hidden, hasattr(Point(), "__dict__")
        """,
        (1, 1, False),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_job_gives_what_the_cell_gives(notebook, shared_workspace, case):
    text, expected = CASES[case]
    compare(notebook, shared_workspace, FRAMEWORK + text, [expected])


def test_a_local_modules_hooks_count_each_class_once(kernel, workspace):
    work = """
def work():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = [listed(), pool.apply(listed)]
    class Late(Odd, scale=1): pass
    return *found, zoo.names[-1]
"""
    for runs in (1, 2):  # a class's earlier version may travel too
        play(kernel, workspace, (REGISTRY if runs == 1 else REGISTRY.partition("---\n")[2]) + work)
        expected = (["s", "Large"], ["Small", "Large", "OddOdd"] * runs, True, "Odd")
        assert kernel.value("listed()") == expected
        assert kernel.value("launch(work, [{}]).results()") == [(expected, expected, "Late")]


def test_a_local_hook_may_register_a_class_where_no_look_sees_it(kernel, workspace):
    text = """
        # zoo.py
        import abc
        by_key = {}
        class Layer(abc.ABC): pass
        class Model:
            def __init_subclass__(cls, key):
                by_key[key] = Layer.register(cls)
        ---
        import zoo
        class Small(zoo.Model, key="s"): pass
        small = Small()
        def work(): return isinstance(small, zoo.Layer), zoo.by_key == {"s": type(small)}
    """
    compare(kernel, workspace, text, [(True, True)])


@pytest.mark.heavy
def test_optree_knows_a_registered_class(kernel, workspace):
    text = """
        import optree
        class Box:
            def __init__(self, item): self.item = item
        optree.register_pytree_node(Box, lambda box: ([box.item], None), Box, namespace="own")
        def work(): return optree.tree_leaves(Box(3), namespace="own")
    """
    compare(kernel, workspace, text, [[3]])


def test_a_librarys_hooks_see_the_fields_or_the_job_fails(workspace):
    workspace.write("../site-packages/framework.py", FRAMEWORK.removesuffix("---\n"))
    kernel = workspace.kernel(
        PYTHONPATH=f"{workspace.root}/site-packages:{workspace.env['PYTHONPATH']}"
    )
    for case in list(CASES)[:2]:
        compare(kernel, workspace, CASES[case][0], [CASES[case][1]])
    cell = "class Sized(metaclass=framework.Measured):\n    def size(): return len(os.sep)"
    kernel.run(cell)
    launched = "launch(lambda: framework.seen[Sized], [{}]).wait()"
    assert "cannot build the class Sized" in kernel.value(f"{launched}[0].reason")
    kernel.run(f"%%gpu_setup\n{cell}")
    assert kernel.value(f"{launched}.results()") == [1]


def test_classes_come_back_whole(notebook, shared_workspace):
    play(notebook, shared_workspace, FRAMEWORK + "import dataclasses, framework")
    notebook.run("""
        @dataclasses.dataclass(slots=True)
        class Score:
            value: float = 0.0
        def work():
            class Made(framework.Record):
                depth: int = 2
            @dataclasses.dataclass(slots=True)
            class Slotted:
                value: int
            return Score(0.5), Made(), Slotted(3)
        score, made, slotted = in_job(work)
    """)
    assert notebook.value("score == Score(0.5), slotted.value") == (True, 3)
    assert notebook.value("framework.seen[type(made)], made.depth") == ([("depth", {})], 2)


def test_a_done_jobs_result_loads(shared, shared_workspace):
    shared_workspace.write("elsewhere/far.py", "class Thing:\n    size = 4")
    shared.run("""
        class Picky(Exception):
            def __init__(self, first, second): pass
            def __reduce__(self): return Picky, (1,)
        def far_thing():
            sys.path.append("elsewhere")
            import far
            return far.Thing()
        picky = launch(lambda: Picky(1, 2), [{}]).wait()[0]
    """)
    status, reason = shared.value("str(picky.status), picky.reason")
    assert status == "failed" and "cannot be loaded" in reason and "second" in reason
    assert shared.value("launch(far_thing, [{}]).results()[0].size") == 4
