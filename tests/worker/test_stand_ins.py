"""What we put in a library's place in a job accepts what the notebook's accepts."""

import pytest


def as_in_the_notebook(kernel, code):
    """The value of `work()`, which a job and a direct call must agree on, and the job's log."""
    kernel.run(code)
    kernel.run("direct = work(); sweep = launch(work, [{}, {}], reuse=True, gpu_ids=0)")
    direct, results = kernel.value("direct, sweep.results()")
    assert results == [direct, direct]
    return direct, kernel.value("sweep[1].log")


def test_displays_tqdms_widget_and_the_shell(shared):
    code = """
        class Unprintable:
            def __repr__(self): raise ValueError
        def work():
            from tqdm.notebook import tqdm
            bar = tqdm(total=2, colour="salmon", gui=True, display=True)
            bar.update(2)
            bar.display(msg="done", bar_style="success")
            bar.container.children[0].style.text_color = "red"
            bar.close()
            handle = display("a", display_id="mine", clear=True, metadata={}, include=None)
            handle.update(obj="b")
            if current_job():  # the notebook goes on too, but its traceback would fail this cell
                display(Unprintable())
            shell = get_ipython()
            shell.system(cmd="echo")
            shell.run_line_magic(magic_name="config", line="InlineBackend.close_figures = True")
            text = shell.getoutput("echo one", split=False)
            return bar.n, handle.display_id, text.strip(), "__name__" in shell.user_ns
    """
    value, log = as_in_the_notebook(shared, code)
    assert value == (2, "mine", "one", True) and "2/2" in log and "Warning" not in log


def test_a_shell_that_a_job_creates_takes_neither_main_nor_display(shared):
    shared.run("""
        import pickle
        class Net: pass
        def work():
            from matplotlib_inline.backend_inline import set_matplotlib_formats
            set_matplotlib_formats("svg")
            display("shown")
            return pickle.loads(pickle.dumps(Net()))
        sweep = launch(work, [{}, {}], reuse=True, gpu_ids=0)
    """)
    assert shared.value("[type(each) is Net for each in sweep.results()]") == [True, True]
    assert shared.value("[job.outputs for job in sweep]") == [[{"text/plain": "'shown'"}]] * 2


@pytest.mark.heavy
@pytest.mark.parametrize("indent", ["", "    "], ids=["in the notebook", "in the job"])
def test_fastprogress(shared, indent):
    lines = ["from fastprogress import master_bar, progress_bar", "def work():"]
    first, second = reversed(lines) if indent else lines
    code = f"""
        {first}
        {indent}{second}
            bar = master_bar(range(2), total_time=True, names=["a"], hdrs=["epoch", "loss"])
            for epoch in bar:
                inner = progress_bar([5], None, True, True, bar, None, "a comment")
                seen = list(inner)
                bar.write([epoch, 0.5], table=True)
            bar.write(7)
            return seen, inner.comment, bar.names, bar.lines[-2:]
    """
    value, log = as_in_the_notebook(shared, code)
    assert value == ([5], "a comment", ["a"], [[0, 0.5], [1, 0.5]])
    assert "epoch       loss" in log and "1           0.5" in log
