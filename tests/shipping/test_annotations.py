"""Annotations reach a job, also where Python computes them on demand, as it does from 3.14."""

import sys


def ahead(hint):
    """How this Python spells an annotation whose names do not exist yet."""
    return hint if sys.version_info >= (3, 14) else repr(hint)


def test_classes_keep_their_annotations(notebook):
    notebook.run(f"""
        import dataclasses, typing
        class Plain:
            size: int
            part: {ahead("Part")}
        class Part:
            pass
        class Bare(Plain):
            pass
        class Pair(typing.NamedTuple):
            part: Part
        class Row(typing.TypedDict):
            part: Part
        @dataclasses.dataclass
        class Node:
            after: {ahead("Node | None")} = None
        def work():
            return [typing.get_type_hints(each) for each in (Plain, Bare, Pair, Row, Node)]
        found = in_job(work)  # first, since reading annotations stores them
        assert found == work() and all(found)
    """)


def test_an_annotation_may_name_what_does_not_exist(notebook):
    notebook.run(f"""
        import dataclasses, functools, threading
        unrelated = threading.Lock()  # would stop the launch if the whole namespace travelled
        @dataclasses.dataclass
        class Batch:
            rows: list[{ahead("Tensor")}]
            def first(self) -> {ahead("'Tensor' | None")}:
                return self.rows[0]
        def make(offset):
            def shift(x: {ahead("os.Missing")}, by=1, *, times: int = 2):
                return (x + by + offset) * times
            shift.note = "kept"
            return shift
        shift = make(10)
        def passing(function):
            return functools.wraps(function)(lambda **config: function(**config))
        @passing
        def work(x: {ahead("Tensor")}):
            about = shift.__qualname__, shift.note
            return shift(Batch([x]).first()), Batch([x]), about
        assert in_job(work, x=1) == work(x=1)
        assert in_job(work.__wrapped__, x=1) == work(x=1)
        assert in_job(lambda: shift.__annotations__["times"]) is int
    """)
    assert "Did you mean x?" in notebook.fails("launch(work, [{'xx': 1}])")


def test_a_changed_annotation_is_a_change_and_an_unrelated_variable_is_not(notebook):
    cell = f"""
        import dataclasses
        class Plain:
            size: int
        @dataclasses.dataclass
        class Batch:
            rows: {ahead("Tensor")} = None
        def work():
            return Plain(), Batch()
    """
    start = "launch(work, [{}], name=f'hints-{PRELOAD}').wait()"
    for code in (cell, start, "unrelated = 2", cell, start, cell.replace("int", "float")):
        notebook.run(code)
    assert "has changed: Plain." in notebook.fails(start)
