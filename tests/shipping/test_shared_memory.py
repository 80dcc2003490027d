"""What shares memory in the kernel shares it in a job, wherever it is held."""

import pytest
from cells import compare

ARRAYS = """
    import numpy
    from numpy.lib.stride_tricks import sliding_window_view
    class Layer:
        def __init__(self, weights): self.weights = weights
    flat = numpy.zeros(6)
    layers = [Layer(flat[:4].reshape(2, 2).T), Layer(flat[:3:-1])]
    windows = sliding_window_view(flat, 5)
    def pair(array): return {"head": array[1:4], "tail": array[3:].view("u1")}
    parts = pair(numpy.zeros(5, "u2"))
    wide = numpy.zeros((500, 500))
    crossing = wide[:, 7], wide[9]
    dates = numpy.zeros(100, "M8[D]")
    last = [dates[-1:]]
    def work():
        flat[:] += range(6)
        parts["head"][-1], crossing[0][9], dates[-1] = 257, 3, 1
        return (
            [each.weights.tolist() for each in layers],
            (windows[1].tolist(), windows.flags.writeable),
            (parts["tail"].tolist(), crossing[1].item(7), str(last[0][0])),
        )
"""


def test_views_inside_objects_and_containers(notebook, shared_workspace):
    layers, windows = [[[0, 2], [1, 3]], [5, 4]], ([1, 2, 3, 4, 5], False)
    expected = layers, windows, ([1, 1, 0, 0], 3, "1970-01-02")
    compare(notebook, shared_workspace, ARRAYS, [expected])


def test_rows_and_views_follow_what_they_show(shared, shared_workspace):
    text = """
        import array, collections, numpy, types
        counts, ordered = {"a": 1}, collections.OrderedDict(a=1, b=2)
        names, pairs, proxy = counts.keys(), ordered.items(), types.MappingProxyType(counts)
        table = numpy.zeros(3, [("n", "i4"), ("x", "f8")])
        raw, numbers = bytearray(4), array.array("i", [1, 2])
        held = table[1], numpy.frombuffer(raw, "u1")[1:], numpy.frombuffer(numbers, "i")
        def work():
            counts["b"], table["n"], raw[2], numbers[1] = 2, 7, 9, 5
            ordered.move_to_end("a")
            return [*names], [*pairs], len(proxy), [each.tolist() for each in held]
    """
    expected = ["a", "b"], [("b", 2), ("a", 1)], 2, [(7, 0), [0, 9, 0], [1, 5]]
    compare(shared, shared_workspace, text, [expected])


def test_a_dicts_keys_do_not_bring_its_values(shared, shared_workspace):
    text = "import threading\nnames = {'a': threading.Lock()}.keys()\ndef work(): return [*names]"
    compare(shared, shared_workspace, text, [["a"]])


def test_separate_columns_do_not_bring_their_table(shared):
    shared.run("""
        import numpy
        columns = [*numpy.ones((1000, 1000)).T[:2]]
        sweep = launch(lambda: float(sum(columns).sum()), [{}]).wait()
    """)
    assert shared.value("sweep.results()") == [2000]
    assert shared.value("sum(each.stat().st_size for each in sweep.path.rglob('*'))") < 1e6


def test_a_plain_view_of_a_memory_map_writes_to_its_file(shared, tmp_path):
    shared.run(f"""
        import numpy
        table = numpy.memmap({str(tmp_path / "table")!r}, mode="w+", shape=3)
        rest = numpy.asarray(table)[1:]
        def fill(n): rest[n] = n + 5
        def work(n): return fill(n) or table.tolist()
    """)
    assert shared.value("launch(work, grid(n=[0])).results()") == [[0, 5, 0]]
    assert shared.value("launch(fill, grid(n=[1])).results(), table.tolist()") == (
        [None],
        [0, 5, 6],
    )


@pytest.mark.heavy
def test_tensors_and_arrays_but_not_what_pandas_would_copy_on_writing(shared, shared_workspace):
    text = """
        import numpy, pandas, torch
        array, layer = numpy.zeros(4), torch.nn.Linear(1, 1)
        tensor, bias = torch.from_numpy(array[1:]), layer.bias.detach().numpy()
        frame = pandas.DataFrame({"a": [1.0, 2.0]})
        column = frame["a"]
        def work():
            array[2] = 3
            tensor[0] = 4
            torch.nn.init.constant_(layer.bias, 5)
            column.iloc[0] = 9
            return array.tolist(), tensor.tolist(), bias.tolist(), frame.a.tolist()
    """
    compare(shared, shared_workspace, text, [([0, 4, 3, 0], [4, 3, 0], [5], [1, 2])])
