"""A statement runs again if what it did is kept where no comparison of modules can see it."""

import pytest
from cells import compare, play_notebook, swept

CASES = {
    "a setter in a helper": (
        """
        import fractions, sqlite3
        def set_up():
            sqlite3.register_adapter(fractions.Fraction, float)
            return ["ready"]
        status = set_up()
        def work():
            return sqlite3.connect(":memory:").execute("select ?", [fractions.Fraction(1)]).fetchone()
        """,
        (1.0,),
    ),
    "a setter in a module's helper": (
        """
        # reading.py
        import csv
        def load():
            csv.field_size_limit(5)
            return [1]
        ---
        import csv, reading
        rows = reading.load()
        work = lambda: csv.field_size_limit()
        """,
        5,
    ),
    "an abstract class's register": (
        """
        # shapes.py
        import abc
        class Shape(abc.ABC): pass
        ---
        import collections.abc, shapes
        @collections.abc.Mapping.register
        class Batch: pass
        shapes.Shape.register(int)
        work = lambda: (issubclass(Batch, collections.abc.Mapping), isinstance(1, shapes.Shape))
        """,
        (True, True),
    ),
    "contexts that are open, and that were": (
        """
        import contextlib, csv
        @contextlib.contextmanager
        def adding(n, limit=csv.field_size_limit):
            limit(limit() + n)
            yield
            limit(limit() - n)
        first, second, stack = adding(1), adding(10), contextlib.ExitStack()
        first.__enter__()
        second.__enter__()
        stack.enter_context(adding(100))
        second.__exit__(None, None, None)
        work = lambda: csv.field_size_limit() - 2**17
        """,
        101,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_job_gives_what_the_cell_gives(kernel, workspace, case):
    text, expected = CASES[case]
    compare(kernel, workspace, text, [expected])


def test_a_context_that_its_statement_leaves_again_does_not_run_in_a_job(kernel, workspace):
    text = """
        import contextlib, gc
        class Quiet(contextlib.nullcontext):
            def __enter__(self): return super().__enter__()
        def train():
            gc.enable()
            with contextlib.ExitStack() as stack: stack.enter_context(Quiet())
            print("training")
            return [1]
        model = train()
        ---
        %%gpu_sweep n=[1]
        gc.collect()
        model * n
    """
    assert not play_notebook(kernel, workspace, text).error
    assert kernel.value("sweep.results(), sweep[0].log") == ([[1]], "")


def test_the_global_generator_is_of_the_kind_that_a_cell_chose(kernel, workspace):
    text = """
        import numpy
        numpy.random.set_bit_generator(numpy.random.PCG64(0))
        ---
        %%gpu_sweep n=[1]
        numpy.random.seed(n)
        round(numpy.random.rand(), 3)
    """
    assert swept(kernel, workspace, text) == [0.512]
    kernel.run("def draw(): return numpy.random.seed(1) or round(numpy.random.rand(), 3)")
    assert kernel.value("launch(draw, [{}]).results()") == [0.512]
