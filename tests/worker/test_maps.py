"""Jobs fill the notebook's memory maps, and none sees another's changes."""

import pytest
from cells import play_notebook


@pytest.fixture
def mapped(shared, tmp_path):
    shared.run(f"""
        import numpy
        path = {str(tmp_path / "table.npy")!r}
        table = numpy.lib.format.open_memmap(path, "w+", shape=(3,))
        table[:] = 1
    """)
    return shared


@pytest.mark.parametrize("options", ["", "gpu_ids=0, reuse=True"])
def test_each_job_reads_what_it_would_alone_and_the_file_gets_every_change(mapped, options):
    mapped.run(f"""
        def work(n):
            table[n] = n + 5
            return numpy.asarray(table).tolist(), float(numpy.load(path).sum())
        sweep = launch(work, grid(n=[0, 1]), {options}).wait()
        sweep.add([dict(n=2)])
    """)
    assert mapped.value("sweep.results(), table.tolist(), sweep.notices") == (
        [([5, 1, 1], 7), ([1, 6, 1], 8), ([1, 1, 7], 9)],
        [5, 6, 7],
        [],
    )
    assert mapped.value("[list(job.path.parent.glob('**/*ta*.npy')) for job in sweep]") == [[]] * 3
    assert mapped.value("any((job.path.parent / 'maps').exists() for job in sweep)") is False


def test_changes_to_the_same_items_and_those_of_a_failed_job_are_kept_apart(mapped):
    mapped.run("""
        def work(by, table=table):
            table *= by
            return 1 // by, float(table.sum())
        # As floats, these two differ from 1 in different bytes.
        sweep = launch(work, grid(by=[0, 1.5, 1 + 2**-40]), gpu_ids=0).wait()
        kept = [[numpy.load(each).item(0) for each in job.path.rglob("*.npy")] for job in sweep]
    """)
    assert mapped.value("sweep[1].result()[1], table.item(0), kept") == (
        4.5,
        1.5,
        [[0], [], [1 + 2**-40]],
    )
    assert "different values to the same items" in mapped.value("sweep.notices[0]")


@pytest.mark.posix
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_child_process_writes_to_its_jobs_copy(mapped, start):
    mapped.run(f"""
        import multiprocessing
        def fill(n): table[n] = 3
        def work(n):
            child = multiprocessing.get_context({start!r}).Process(target=fill, args=[n])
            child.start(), child.join()
            return float(table.sum())
    """)
    assert mapped.value("launch(work, grid(n=[0, 1])).results(), table.tolist()") == (
        [5, 5],
        [3, 3, 1],
    )


def test_a_job_gets_what_the_job_that_it_awaits_has_written(mapped):
    mapped.run("""
        def fill(n):
            until(lambda: os.path.exists(path + ".go"))
            table[n] = 4
        first = launch(fill, grid(n=[0]))
        second = launch(lambda after, n: table.item(0), grid(after=[first[0]], n=[0, 1]))
        open(path + ".go", "w").close()
    """)
    assert mapped.value("second.results()") == [4, 4]


@pytest.mark.posix
@pytest.mark.slow
def test_a_large_new_map_is_filled_and_a_large_full_one_fails_a_job_that_it_spoils(
    shared, tmp_path
):
    shared.run(f"""
        import numpy
        large = numpy.memmap({str(tmp_path / "large")!r}, mode="w+", shape=(300, 1 << 20))
        def work(n):
            large[n, -1] += n
            return int(large[:, -1].sum())
    """)
    assert shared.value("launch(work, grid(n=[1, 200])).results()") == [1, 200]
    assert shared.value("large[[1, 200], -1].tolist()") == [1, 200]
    shared.run("large[:, 0] = 1\nsweep = launch(work, grid(n=[2, 3]), gpu_ids=0).wait()")
    assert shared.value("sweep[0].result(), sweep[1].status") == (203, "failed")
    assert "large in place" in shared.value("sweep[1].reason")


def test_a_resume_sees_that_a_map_has_lost_what_the_jobs_wrote(mapped):
    mapped.run("""
        def work(n): table[n] = n + 5
        launch(work, grid(n=[0, 1]), name="rows").wait()
        launch(work, grid(n=[0, 1, 2]), name="rows").wait()
    """)
    assert mapped.value("table.tolist()") == [5, 6, 7]
    error = mapped.finish(
        mapped.start("table[:] = 1; launch(work, grid(n=[0]), name='rows')")
    ).error
    assert "what its jobs wrote to" in error
    assert "table.npy" in error


@pytest.mark.slow
def test_a_cell_is_not_swept_again_over_what_its_own_jobs_wrote(shared, shared_workspace):
    def sweep(cell, body, flags=""):
        text = f"#{cell}\n%%gpu_sweep n=[0] --wait {flags}\n{body}"
        return play_notebook(shared, shared_workspace, text).error or shared.value(
            "sweep.results()"
        )

    making = "#a\nimport numpy\nx = numpy.memmap('swept.dat', mode='w+', shape=2)"
    play_notebook(shared, shared_workspace, making)
    adding = "x[n] += 3\nx.item(n)"
    assert sweep("b", adding) == [3]
    assert "x has changed since this cell was first swept" in sweep("b", adding)
    assert sweep("b", adding, "--keep x") == [6]
    assert sweep("b", "x[n] = 4\nx.flush()\nn") == [0]
    assert sweep("c", "x.item(n)") == [4]
    play_notebook(shared, shared_workspace, making)
    assert sweep("b", adding) == [3]
