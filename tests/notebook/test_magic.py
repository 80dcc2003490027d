"""`%%gpu_sweep`, and when a launch waits."""

import pytest
from harness import until


def test_the_body_behaves_as_a_cell(shared):
    shared.run("total, lr = 10, 'the notebook\\'s'\ndef helper(): return lr")
    shared.run("""
        %%gpu_sweep lr=[1, 2] width=(3,) --gpu-ids 0,1 --jobs_per_gpu=2 -o runs
        import math
        class Box:
            size = width
        def double(): return 2 * total
        total = total + lr
        squares = [lr * n for n in range(width)]
        !echo {lr} $width
        report(loss=lr); progress(1, 1)
        (helper(), double(), squares, Box.size, math.floor(1.5), current_job().index)
    """)
    assert shared.value("runs.results()") == [
        (1, 22, [0, 1, 2], 3, 1, 0),
        (2, 24, [0, 2, 4], 3, 1, 1),
    ]
    assert shared.value("runs[1].log, runs[1].metrics") == ("2 3\n", {"loss": 2})
    assert shared.value("total, lr") == (10, "the notebook's")
    assert not {"sweep", "width", "Box", "squares", "math"} & set(shared.value("list(globals())"))


def test_configs_and_axes_are_crossed_and_flags_take_notebook_values(shared):
    shared.run("base, cards, x = [{'a': 1}, {'a': 2}], [1], 'not expanded'")
    shared.run("""
        %%gpu_sweep base b=[{"x": "y z"}, "{x} )"] --gpu-ids $cards --env A=1 --env B='c d' --name 007
        a, b, current_job().gpu_ids, os.environ["A"] + os.environ["B"]
    """)
    expected = [(a, b, [1], "1c d") for a in (1, 2) for b in ({"x": "y z"}, "{x} )")]
    assert shared.value("sweep.results(), sweep.name") == (expected, "007")


@pytest.mark.slow
def test_what_the_body_assigns_first_is_not_shipped(shared):
    shared.run("import threading\nmodel = f = threading.Lock(); best = 5")
    shared.run("""
        %%gpu_sweep n=[0, 1]
        model = n
        for f in range(n):
            best = f
        await __import__("asyncio").sleep(0)
        model, best
    """)
    assert shared.value("sweep.results()") == [(0, 5), (1, 0)]


def test_a_traceback_counts_lines_as_the_cell_does(shared):
    shared.run("%%gpu_sweep n=[0]\n\nx = 1\ny = x / n")
    traceback = shared.value("sweep.wait()[0].traceback")
    assert "line 4, in <module>\n    y = x / n" in traceback and "jupyter_gpujobs" not in traceback


def test_a_config_key_that_a_function_also_reads_as_a_global_gets_a_warning(shared):
    shared.run("lr = 1\ndef helper(): return lr\ndef train(lr): return helper()")
    assert "'lr' is a config key" in shared.run("launch(train, grid(lr=[2]))").stream("stderr")
    shared.run(
        "data = {'mnist': 1}\ndef load(): return data\ndef fit(data, lr): return load(), helper()"
    )
    assert shared.value("launch(fit, grid(data=['mnist'], lr=1)).notices") == []


@pytest.mark.parametrize(
    ("line", "body", "message"),
    [
        ("a=[1] --jobs-per-gpus 2", "a", "no flag --jobs-per-gpus. Did you mean --jobs-per-gpu?"),
        ("a=[1] --jobs-per-gpu 0", "a", "--jobs-per-gpu must be"),
        ("a=[1] --gpu-ids 9", "a", "--gpu-ids: there is no GPU 9"),
        ("a=[1] --gpus-per-job 3", "a", "only 2 GPU(s). Lower it, or add to --gpu-ids."),
        ("a=[1] --retries gpu_ids", "a", "--retries must be a whole number from 0, not 'gpu_ids'."),
        ("[{'max_failures':1}] max_failures=[2]", "1", ": max_failures is both an axis"),
        ("grid(a=range(10**9))", "a", "at most 100,000"),
        ("a=[1]+2", "a", "Cannot evaluate [1]+2: TypeError"),
        ("a=[1] --timeout", "a", "--timeout needs a value"),
        ("a=[1] -o 3x", "a", "name of a variable"),
        ("a = [1]", "a", "without spaces"),
        ("a=[1] a=[2]", "a", "given twice"),
        ("[{'a':1}] a=[2]", "a", "both an axis and a key"),
        ("{'a':1}", "a", "single dict"),
        ("a=[1, 2", "a", "lacks its closing ]"),
        ("a='x", "a", "never closed"),
        ("a=relu", "a", "put it in quotes"),
        ("a=range(10**9)", "a", "at most 100,000"),
        ("", "1", "nothing to sweep"),
        ("a=[1]", "x = 1\ny = = 2", "SyntaxError on line 3 of the cell"),
        ("a=[1]", "return a", "line 2"),
        ("a=[1]", "%cd /", "%cd on line 2 needs the notebook's kernel"),
        ("lr=0.1, 0.01", "lr", "lr=[0.1, 0.01]"),
        ("lr=0.1 -0.2 0.3 --wait", "lr", "lr=[0.1, -0.2, 0.3]"),
        ("a=[1] + [2]", "a", "a=([1] + [2])"),
        ("a=[1] --gpu-ids 0 1", "a", "--gpu-ids 0,1."),
        ("a=[1] --timeout 2 h", "a", "--timeout 2h."),
        ("--lr [1,2]", "lr", "write lr=[1,2]."),
        ("--lr 0.1 0.01", "lr", "write lr=[0.1, 0.01]."),
        ("--batch-size=16,32", "1", "write batch_size=[16,32]."),
        ("lr,n=[(1,2)]", "lr", "To vary names together"),
        ("lr=$lrs", "lr", "Write lr=lrs:"),
        ("lr={lrs}", "lr", "Write lr=lrs:"),
        ("batch-size=[1]", "1", "Write batch_size=[1]."),
        ("a=[1] jobs-per-gpu=2", "a", "Write --jobs-per-gpu 2."),
        ("a=[1] --name my sweep", "a", '--name "my sweep"'),
        ("a=[1] --jobs-per-gpu n", "a", "write --jobs-per-gpu $n."),
        ("a=[1] --if-changed x", "a", "--if-changed must be"),
        ("a=[1] --timeout x", "a", "--timeout must be"),
        ("a=[1]", "%timeit a", "%timeit on line 2 is not needed"),
        ("a=[1] --keep lr", "a", "Did you mean lrs?"),
        ("n=[1] --keep n", "n", "both swept and given to --keep"),
        ("a=[1]", "%run -d x.py", "no other flag"),
    ],
)
def test_a_mistake_is_a_one_line_usage_error(shared, line, body, message):
    shared.run("n, lrs = 2, [1, 2]")
    error = shared.fails(f"%%gpu_sweep {line}\n{body}")
    assert error.startswith("UsageError") and message in error and "\n" not in error
    assert shared.value("'sweep' in globals(), list_sweeps()") == (False, [])


@pytest.mark.parametrize("kind", ["TypeError", "ValueError"])
@pytest.mark.parametrize("line", ["a=[broken()]", "(broken() for _ in 'a')"])
def test_a_fault_that_is_no_usage_error_keeps_its_traceback(shared, kind, line):
    shared.run(f"def broken(): raise {kind}('check gpu_ids')")
    reply = shared.finish(shared.start(f"%%gpu_sweep {line}\na"))
    assert reply.error == f"{kind}: check gpu_ids" and "in broken" in reply.traceback


@pytest.mark.parametrize(
    "line",
    [
        "a=[True, False], b=range(1), --wait",
        "a=[True,False],b=[dict(c=0,d=1)['c']]",
        "a=True,False , b=0",
        "b=0, --name x [{'a': True}, {'a': False}]",
    ],
)
def test_commas_between_axes_work(shared, line):
    shared.run(f"%%gpu_sweep {line}\na, b")
    assert shared.value("sweep.results()") == [(True, 0), (False, 0)]


@pytest.mark.parametrize("above", ["# my sweep", "import os"])
def test_a_line_above_the_magic_is_explained(shared, above):
    assert "must be the first line" in shared.fails(f"{above}\n%%gpu_sweep a=[1]\na")


@pytest.mark.heavy
def test_tab_completes_flags(shared):
    for typed, whole in (
        ("--jo", "--jobs-per-gpu"),
        ("--jobs-p", "--jobs-per-gpu"),
        ("--no-w", "--no-wait"),
    ):
        line = f"%%gpu_sweep a=[1] {typed}"
        reply = shared.client.complete(f"{line}\na", len(line), reply=True)["content"]
        completed = [line[: reply["cursor_start"]] + each for each in reply["matches"]]
        assert f"%%gpu_sweep a=[1] {whole}" in completed


@pytest.mark.slow
def test_a_suggested_call_runs_after_only_load_ext(workspace):
    kernel = workspace.kernel(prelude="%load_ext jupyter_gpujobs")
    kernel.run("%%gpu_sweep n=[200] --name x -o first\n__import__('time').sleep(n)")
    error = kernel.fails("%%gpu_sweep n=[1] --name x\nn")
    assert "--if-changed keep" in error
    kernel.run(error.split("`")[1])
    assert kernel.value("str(first.wait()[0].status)") == "cancelled"


def test_help_lists_every_flag(shared):
    shared.run("from jupyter_gpujobs.store.options import FIELDS")
    text = shared.value("get_ipython().object_inspect_text('%%gpu_sweep')")
    assert all(
        f"--{name.replace('_', '-')}" in text for name in shared.value("[*FIELDS, 'no-wait']")
    )


@pytest.mark.heavy
def test_it_waits_only_where_nobody_can_click(shared):
    shared.run("%%gpu_sweep n=[1]\nn and gate()")
    assert shared.value("sweep.done") is False
    shared.run("sweep.cancel()")
    shared.run("%%gpu_sweep n=[1] --no-wait\nn and gate()", interactive=False)
    shared.run("sweep.cancel()")
    shared.run("sweep = launch_widget(lambda: 1 / 0, [{}]); assert sweep.done", interactive=False)
    assert "ZeroDivisionError" in shared.fails("%%gpu_sweep n=[0, 1]\n1 / n", interactive=False)
    assert shared.value("statuses(sweep)") == ["failed", "done"]
    assert shared.fails("%%gpu_sweep n=[0] --wait\n1 / n").startswith("JobError")


def interrupt_once_started(kernel, workspace, code):
    started = workspace.folder / "started"
    started.unlink(missing_ok=True)
    request = kernel.start(code)
    until(started.exists)
    kernel.interrupt()
    return kernel.finish(request).error


def test_interrupting_a_launch_that_waits_cancels_it(shared, shared_workspace):
    code = "%%gpu_sweep n=range(4) --wait\nif n == 2: open('started', 'w')\nn and gate()"
    assert "was cancelled" in interrupt_once_started(shared, shared_workspace, code)
    assert shared.value("statuses(sweep.wait())") == ["done", "cancelled", "cancelled", "cancelled"]


def test_other_interrupts_leave_a_sweep_alone(shared, shared_workspace):
    shared.run("""
        import threading
        from traceback import extract_stack
        sweep = launch(lambda: print("up") or gate() or 1, [{}])
        until(lambda: sweep[0].log)
        def announce_wait():
            def waiting():
                frame = sys._current_frames()[threading.main_thread().ident]
                return any(each.filename.endswith("waiting.py") for each in extract_stack(frame))
            until(waiting); open("started", "w").close()
    """)
    unrelated = "open('started', 'w').close(); gate()"
    assert interrupt_once_started(shared, shared_workspace, unrelated).startswith(
        "KeyboardInterrupt"
    )
    waiting = "threading.Thread(target=announce_wait).start(); sweep.results()"
    assert "The sweep goes on" in interrupt_once_started(shared, shared_workspace, waiting)
    shared.run("open('go', 'w').close()")
    assert shared.value("sweep.results()") == [1]


@pytest.mark.parametrize(("line", "result"), [("'é' * x # not;", "éé"), ("'é' * x ; # so", None)])
def test_a_semicolon_drops_the_result_unless_it_is_in_a_comment(shared, line, result):
    shared.run(f"%%gpu_sweep x=[2]\n{line}")
    assert shared.value("sweep.results()") == [result]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("x=[1] --resume", "has its --name"),
        ("x=[1] -j 2", "--jobs-per-gpu 2"),
        ("x=np.logspace(0, 1)", "Import it in an earlier cell"),
        ("x=[]", "x is empty"),
        ("x:[1, 2]", "as in x=[1, 2]"),
        ("x=[1]\n--jobs-per-gpu 2", "belongs on the %%gpu_sweep line"),
    ],
)
def test_slips_on_the_magics_line_get_the_right_advice(shared, line, advice):
    assert advice in shared.fails(f"%%gpu_sweep {line}\nx")


@pytest.mark.parametrize(
    "comment, title", [("", "train over lr"), ("# Warm-up\n", "Warm-up over lr")]
)
def test_a_sweep_is_called_after_its_comment_or_what_it_trains(shared, comment, title):
    shared.run("def train(x): return x\ndef score(x): return x")
    shared.run(f"%%gpu_sweep lr=[1] --wait\n{comment}score(train(lr))")
    shared.run("sweep.to_html('page.html')")
    assert shared.value(f"'<title>{title}' in open('page.html', encoding='utf-8').read()")
