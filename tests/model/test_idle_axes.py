"""Keys that share a seed or number replicates, and views that name no winner along an idle one."""

import pytest
from page import Page, words

TWO_AXES = """
    %%gpu_sweep lr=[0.1, 0.2] width=[1, 2] --name x --wait
    print(f"epoch 1 lr={lr}")
    acc = width / 4
"""


def standings(kernel, workspace):
    """The plain view's sentence, the command's, and what the page is sent."""
    page = Page(kernel, "attach('x')")
    page.until(lambda: page["leaders"].get("best"))
    lines = workspace.python("-m", "jupyter_gpujobs", "status", "x").stdout.splitlines()
    sent = page["leaders"]["best"]["max:acc"]
    return words(page.summary), lines[-len(sent)], sent[0]


def test_jobs_that_differ_only_in_a_label_share_a_seed(shared, shared_workspace):
    shared.run("import random")
    shared.run("""
        %%gpu_sweep data=[list(range(99)), list(range(100))] tag=["a", "b", "a", "b"] --base-seed 1
        {"tag": tag, "acc": random.random() / len(data)}
    """)
    shared.run('sweep.add(grid(data=[list(range(99))], tag=["c"]));')
    seeds = shared.value("[job.seed for job in sweep.wait()]")
    assert [seeds.index(seed) for seed in seeds] == [0, 0, 2, 2, 4, 4, 6, 6, 0]
    [notice] = shared.value("sweep.notices")
    assert notice.startswith("tag made no difference")
    assert (
        shared.value("launch(int, [{}], base_seed=1)[0].seed") == 1663844744
    )  # as in release 0.1.0


@pytest.mark.slow
def test_a_key_that_numbers_replicates_is_averaged_over(shared, shared_workspace):
    shared.run("""
        %%gpu_sweep width=[1, 2] run=range(3) --name x --wait
        report(acc=width + current_job().index % 3)
    """)
    assert shared.value("sweep.summary('acc')[['width', 'mean', 'n']].values.tolist()") == [
        *([1, 2, 3], [2, 3, 3])
    ]
    plain, command, sent = standings(shared, shared_workspace)
    assert command == "Highest mean acc: 3 ± 1 over 3 seeds, width=2" and command in plain
    assert sent == ["Highest mean acc: ", "3 ± 1", " over 3 seeds, width=2", 3]


@pytest.mark.slow
def test_scores_that_merely_tie_get_no_notice_but_equal_curves_do(shared):
    shared.run("""
        def train(depth, seed, epochs):
            for epoch in range(epochs):
                report(loss=depth / (epoch + 1))
            return {"acc": 29 / 30}
        def notices(epochs):
            return launch(train, grid(depth=[1, 2], seed=[0, 1], epochs=epochs)).wait().notices
    """)
    assert shared.value("notices(0), notices(1)") == ([], [])
    [notice] = shared.value("notices(3)")
    assert notice.startswith("seed made no difference") and "not replicates" in notice


def test_no_view_names_a_winner_along_an_idle_axis(shared, shared_workspace):
    shared.run(TWO_AXES)
    assert any(each.startswith("lr made no difference") for each in shared.value("sweep.notices"))
    plain, command, sent = standings(shared, shared_workspace)
    assert command == "Highest acc: 0.5, width=2, with any lr" and command in plain
    assert sent == ["Highest acc: ", "0.5", ", width=2, with any lr", None]


@pytest.mark.parametrize(
    "axes, figure", [("", "0.5"), (", seed=[0, 1]", "1 ± 0.71 over 2 seeds")], ids=["jobs", "means"]
)
def test_nothing_wins_if_no_axis_moves_the_value_though_times_differ(
    shared, shared_workspace, axes, figure
):
    shared.run(f"""
        def train(lr, seed=0): return {{"acc": 0.5 + seed, "took": time.time()}}
        sweep = launch(train, grid(lr=[0.1, 0.2]{axes}), name="x").wait()
    """)
    plain, command, sent = standings(shared, shared_workspace)
    assert command == sent[0] == f"No winner: lr made no difference to acc ({figure})."
    assert command in plain and "Highest" not in plain


@pytest.mark.heavy
def test_the_exported_page_stars_no_job_that_only_ties(shared, shared_workspace, lab):
    with lab.browser_page() as page:
        for widths, text, stars in (
            ("[1, 2]", "Highest acc: 0.5, width=2, with any lr", 1),
            ("[2]", "No winner: lr made no difference to acc (0.5).", 0),
        ):
            shared.run(TWO_AXES.replace("[1, 2]", widths).replace("--name x", ""))
            shared.run(f"sweep.to_html('{stars}.html');")
            page.goto((shared_workspace.folder / f"{stars}.html").as_uri())
            lab.expect(page.locator(".gj-leader")).to_have_text(text)
            lab.expect(page.locator(".gj-winner")).to_have_count(stars)
            lab.expect(page.locator(".gj-winner[data-job]")).to_have_count(0)
