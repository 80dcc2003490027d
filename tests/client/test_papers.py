"""From a sweep to a paper: running one method again, and tables and plots of final values."""

import pytest
from page import words

from jupyter_gpujobs.client.tables import _latex

SCORES = """
def work(method, data, seed):
    assert (method, data, seed) != ("lucky", "b", 1)
    acc = {"base": 0.7, "ours_2": 0.8, "lucky": 0.9}[method] - 0.1 * (data == "b") + 0.02 * seed
    return {"acc": acc, "loss": 1 - acc}
sweep = launch(work, grid(method=["base", "ours_2", "lucky"], data=["a", "b"], seed=range(2))).wait()
"""


def test_one_method_runs_again_with_todays_code_and_the_old_results_are_kept(shared):
    cell = """
        %%gpu_sweep method=["base", "ours"] n=[1, 2] --name paper --wait {}
        was_there = (current_job().path / "checkpoint").exists()
        (current_job().path / "checkpoint").write_text(str({}))
        method, n * {}, was_there
    """
    shared.run(cell.format("", 1, 1))
    shared.run(cell.format("--rerun method=ours --rerun n=[2,3]", 10, 10))
    old = [("base", 1, False), ("base", 2, False), ("ours", 1, False), ("ours", 2, False)]
    assert shared.value("sweep.results()") == [*old[:3], ("ours", 20, False)]
    assert shared.value("[job.code_version for job in sweep]") == [1, 1, 1, 2]
    shared.run(
        "[before] = [each for each in list_sweeps() if each.name.startswith('paper (until')]"
    )
    assert shared.value("before.results(), (before[3].path / 'checkpoint').read_text()") == (
        old,
        "1",
    )
    shared.run("before.delete()")
    assert shared.value("attach('paper')[0].result()") == old[0]
    error = shared.fails(cell.format("--rerun method=our", 10, 10))
    assert "none has method='our'. They have 'base', 'ours'" in error
    assert "Give that sweep's name" in shared.fails("launch(int, [{}], rerun={'a': 1})")


@pytest.mark.slow
def test_a_table_has_means_over_replicates_and_marks_the_best_that_is_whole(shared):
    shared.run(SCORES + "table = sweep.table('acc', rows='method', columns='data')")
    assert shared.value("table.to_latex()").splitlines()[2:7] == [
        r"method & a & b \\",
        r"\hline",
        r"base & 0.710 $\pm$ 0.014 & 0.610 $\pm$ 0.014 \\",
        r"ours\_2 & 0.810 $\pm$ 0.014 & \textbf{0.710 $\pm$ 0.014} \\",
        r"lucky & \textbf{0.910 $\pm$ 0.014} & 0.800 (1 of 2) \\",
    ]
    assert "<b>0.910 ± 0.014</b>" in shared.run("table").displays[0]["text/html"]
    assert "differ in data. Add that to rows" in shared.fails("sweep.table('acc', rows='method')")
    both = shared.value("sweep.summary(['acc', 'loss']).round(2).iloc[0].to_dict()")
    assert (both["acc_mean"], both["loss_mean"], both["loss_n"]) == (0.71, 0.29, 2)


def test_a_table_marks_no_row_if_all_tie(shared):
    shared.run("sweep = launch(lambda n: {'acc': 0.5}, grid(n=[1, 2])).wait()")
    text = shared.value("repr(sweep.table('acc', rows='n'))")
    assert text.count("0.5") == 2 and "*" not in text


def test_any_label_is_plain_text_in_latex():
    assert _latex(r"[a]_\x{1}%$&#^~") == (
        r"{[}a]\_\textbackslash{}x\{1\}\%\$\&\#\textasciicircum{}\textasciitilde{}"
    )
    assert _latex("λ=é Ω 日") == r"$\lambda$=\'{e} $\Omega$ (U+65E5)"


@pytest.mark.slow
def test_final_values_are_drawn_against_an_axis_on_axes_of_ones_own(shared):
    shared.run("""
        from matplotlib.figure import Figure
        def work(lr, opt, seed): report(loss=lr * opt + seed)
        sweep = launch(work, grid(lr=[100, 1], opt=[1, 2], seed=[0, 2])).wait()
        left, right = (figure := Figure()).subplots(1, 2)
        assert sweep.plot("loss", x="lr", ax=left) is sweep.plot("loss", ax=right) is figure
    """)
    drawn = shared.value("[line.get_xydata().tolist() for line in left.lines]")
    assert drawn == [[[1, 2], [100, 101]], [[1, 3], [100, 201]]]
    assert shared.value("left.get_xscale(), len(right.lines)") == ("log", 8)


def test_each_data_set_has_its_own_winner_over_folds(shared):
    shared.run("""
        def work(dataset, m, fold): return {"acc": {"a": 9 + m, "b": 5 - m}[dataset] + fold}
        sweep = launch(work, grid(dataset=["a", "b"], m=[0, 1], fold=[0, 2])).wait()
    """)
    shown = words(shared.run("sweep").displays[1]["text/html"])
    assert "For dataset='a': 11 ± 1.4 over 2 seeds, m=1 The runner-up is within noise" in shown
    assert "For dataset='b': 6 ± 1.4" in shown
