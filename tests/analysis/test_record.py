"""Keeping the record changes nothing in a notebook, and sees what it must."""

import random
import weakref

import numpy
import pandas
import pytest

from jupyter_gpujobs.analysis import generators
from jupyter_gpujobs.analysis.observing import observer
from jupyter_gpujobs.analysis.observing.passes import Known

CELLS = [
    '"""A docstring."""\nfrom __future__ import annotations\nx = 1\nx',
    "x;",
    "%%time\nfrom __future__ import annotations\ny = x + 1\ny",
    "%%capture out\nprint(x)",
    "out.stdout, _",
    "import asyncio\nawait asyncio.sleep(0, 5)",
    "class Odd(type):\n    def __eq__(self, other): raise ValueError\n"
    "odd = Odd('A', (), {})()\nlen([odd])",
    "class Loud:\n    def __getattr__(self, name): print(name)\nloud = Loud()\nbool([loud])",
    "class Big: __del__ = lambda self: print('freed')\nbig = [Big()]\nlen(big)\ndel big",
    "import numpy\na = numpy.ones(10**5)",
    "a.resize(2 * 10**5)\nlen(a)",
    "import mmap\nm = mmap.mmap(-1, 80_000)\nb = numpy.ndarray(10_000, buffer=m)",
    "m.close()\nint(numpy.prod(b.shape))",
    "globals()[1] = 2\nx = 1 / 0",
    "def f(:",
]


@pytest.mark.slow
def test_cells_behave_as_they_do_without_the_extension(workspace):
    def outputs(prelude):
        kernel = workspace.kernel(prelude=prelude)
        replies = [kernel.finish(kernel.start(cell)) for cell in CELLS]
        printed = [[x for x in r.stream("stdout").split("\n") if " time" not in x] for r in replies]
        return kernel, printed, [(r.displays, r.stream("stderr"), r.error[:12]) for r in replies]

    kernel, *recorded = outputs("%load_ext jupyter_gpujobs")
    assert recorded == list(outputs("pass")[1:])
    kernel.run("del globals()[1], odd, loud")
    kernel.run("%%gpu_sweep x=[5]\ny")
    assert kernel.value("sweep.results()") == [6]


def frame():
    return pandas.DataFrame(
        {"n": range(999), "text": ["a"] * 999, "kind": pandas.Categorical([0] * 999)}
    )


# Each makes a value, reads it, and changes it.
VALUES = {
    "a float": (lambda: {"a": [-1]}, len, lambda value: value["a"].__setitem__(0, -2)),
    "a key": (lambda: {"a": 1}, len, lambda value: value.update(b=value.pop("a"))),
    "a small array": (lambda: numpy.zeros(3), numpy.sum, lambda value: value.fill(1)),
    "a large view": (lambda: numpy.zeros(10**6)[::2], numpy.sum, lambda value: value.put(9, 1)),
    "a long list": (lambda: [{"a": n} for n in range(9999)], len, lambda v: v[5000].clear()),
    "a frame": (
        frame,
        lambda v: (v.describe(), v.text.str.len(), v.loc[5]),
        lambda v: v.update(v.n + 1),
    ),
    "an iterator": (lambda: iter([1, 2]), repr, next),
    "a generator": (numpy.random.default_rng, repr, lambda value: value.random()),
}


@pytest.mark.parametrize(("make", "read", "change"), VALUES.values(), ids=VALUES)
def test_a_change_shows_and_a_read_does_not(make, read, change):
    known, value = Known({}, lambda package: False), make()
    first = observer.take(known, value)

    def has_changed():
        observer.check(known, value, set())
        now = observer.take(known, value)
        return now.digest != first.digest or any(bulk.has_changed for bulk in now.bulks)

    read(value)
    assert not has_changed()
    change(value)
    assert has_changed()


def test_a_snapshot_keeps_nothing_alive():
    known, value = Known({}, lambda package: False), numpy.zeros(10**6)
    snapshot, alive = observer.take(known, [value]), weakref.ref(value)
    del value
    assert snapshot.bulks and not alive()


def test_garbage_is_not_hidden_from_the_collector_among_our_own_objects(kernel):
    kernel.run("""
        import gc, weakref
        class Cycle: pass
        gc.disable()  # as during a launch, whose own garbage sets off the next collection
        cycle = Cycle()
        cycle.itself, alive = cycle, weakref.ref(cycle)
        many = [[] for _ in range(20_000)]
        del cycle
        import colorsys
        gc.collect(generation=1)
    """)
    assert kernel.value("alive() is None")


@pytest.mark.parametrize("draw", [random.random, lambda: random.gauss(0, 1), numpy.random.normal])
def test_a_glance_sees_every_draw(draw):
    for _ in range(3):  # every other normal number comes from a spare, and not from the state
        before = generators.glance()
        assert generators.glance() == before
        draw()
        assert generators.glance() != before


@pytest.mark.heavy
def test_a_tensor_on_a_device_is_never_read(kernel):
    kernel.run("""
        import torch
        from torch.utils._python_dispatch import TorchDispatchMode
        class Spy(TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, arguments=(), options=None):
                seen.extend(str(operator) for each in arguments if getattr(each, "is_meta", False))
                return operator(*arguments, **(options or {}))
        seen = []
        spy = Spy().__enter__()
    """)
    kernel.run("x = torch.empty(10**9, device='meta')\nholder = [x]\nmax(len(holder), 1)")
    kernel.run("x.neg_();")
    assert kernel.value("seen") == ["aten.neg_.default"]
