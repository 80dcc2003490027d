"""Notices, and what a resume says of results that came from other code or other launches."""

import pytest
from cells import compare


def gpujobs(workspace, *arguments):
    return workspace.python("-m", "jupyter_gpujobs", *arguments).stdout


def test_a_notice_is_printed_stored_and_shown_whatever_the_filters(workspace):
    kernel = workspace.kernel(PYTHONHASHSEED="")
    kernel.run("import warnings\nwarnings.filterwarnings('ignore')")
    reply = kernel.run("sweep = launch_widget(lambda: hash('a'), [{}], name='x', wait=True)")
    [notice] = kernel.value("sweep.notices")
    assert "calls hash()" in notice and reply.stream("stderr") == f"Notice: {notice}\n"
    assert "calls hash()" in "".join(each.get("text/html", "") for each in reply.displays)
    assert kernel.value("attach('x').notices") == [notice]
    assert notice in gpujobs(workspace, "status", "x")
    kernel.run("warnings.resetwarnings()")
    assert kernel.run("launch(lambda: hash('a'), [{}])").stream("stderr") == f"Notice: {notice}\n"
    kernel.run("""
        with warnings.catch_warnings(record=True) as caught:
            launch(lambda: hash('a'), [{}])
    """)
    assert kernel.value("[(w.category.__name__, str(w.message)) for w in caught]") == [
        ("UserWarning", notice)
    ]


@pytest.mark.heavy
def test_warning_filters_arrive(own_notebook, workspace):
    text = """
        import warnings, numpy
        from sklearn.exceptions import ConvergenceWarning
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("error", ConvergenceWarning)
        def raises(act):
            try:
                return act() and False
            except Warning:
                return True
        def work():
            late = "sklearn" in sys.modules and current_job() is not None
            category = __import__("sklearn.exceptions").exceptions.ConvergenceWarning
            return late, raises(lambda: numpy.log(-1.0)), raises(lambda: warnings.warn("", category))
    """
    compare(own_notebook, workspace, text, [(False, True, True)])


@pytest.mark.heavy
def test_hash_gets_a_notice_only_where_it_differs(workspace):
    code = "sweep = launch(lambda: hash('row'), [{}]).wait()"
    same, other = workspace.kernel(PYTHONHASHSEED="7"), workspace.kernel(PYTHONHASHSEED="")
    assert same.run(code).stream("stderr") == "" and same.value("sweep.results() == [hash('row')]")
    assert "calls hash()" in other.run(code).stream("stderr")
    other.run("class Key:\n    def __hash__(self):\n        return hash('a')")
    assert other.value("launch(lambda: Key() and 1, [{}]).wait().notices") == []


@pytest.mark.heavy
def test_a_rerun_after_a_keep_runs_what_came_from_other_code(shared, shared_workspace):
    shared.run("""
        def work(n):
            (current_job().path / "note").write_text(str(scale))
            return n * scale, os.getpid()
        run = lambda *ns, **options: launch(work, grid(n=list(ns)), name="x", **options).wait()
        scale = 1
        run(1)
        scale = 10
        kept = run(1, 2, if_changed="keep")
        before = kept.results()
    """)
    assert shared.value("list(kept.to_dataframe().code_version), kept.notices") == ([1, 2], [])
    assert "CODE" in gpujobs(shared_workspace, "status", "x")
    assert "1 result of other code. Since then, this has changed: scale" in shared.value(
        "run(1, 2).notices[0]"
    )
    shared.run("fresh = run(1, 2, if_changed='rerun')")
    assert shared.value("fresh.results()[0][0], fresh.results()[1] == before[1]") == (10, True)
    assert shared.value("[(job.path / 'note').read_text() for job in fresh]") == ["10", "10"]
    assert shared.value("'code_version' in fresh.to_dataframe(), fresh.notices") == (False, [])
    assert shared.value("kept.results() == before and fresh[1].seed == kept[1].seed")


@pytest.mark.heavy
def test_results_that_a_launch_left_out_are_counted(shared, shared_workspace):
    shared.run("run = lambda seeds: launch(lambda seed: 1, grid(seed=seeds), name='x').wait()")
    shared.run("run(range(3))")
    assert shared.value("run([8, 9]).notices") == []
    for command in (["list"], ["clean"]):
        assert "2 done, and 3 done in earlier launches" in gpujobs(shared_workspace, *command)


@pytest.mark.parametrize(
    ("body", "change", "named"),
    [
        ("os.getenv('SCALE_A', 1)", "os.environ['SCALE_A'] = '2'", "environment variable SCALE_A"),
        ("globals().get('SCALE', 1)", "SCALE = 2", "SCALE"),
        ("os.system('python train.py')", "open('train.py', 'w').write('')", "script train.py"),
        ("os.system('python train.py')", "open('part.py', 'w').write('y = 2')", "module part"),
    ],
)
@pytest.mark.slow
def test_a_resume_notices_what_the_code_reads_from_outside(
    shared, shared_workspace, body, change, named
):
    shared_workspace.write("train.py", "import part")
    shared_workspace.write("part.py", "y = 1")
    shared.run(
        f"def work():\n    return {body}\nrun = lambda: launch(work, [{{}}], name='x').wait()"
    )
    shared.run("run(); run()")
    shared.run(change)
    assert named in shared.fails("run()")
