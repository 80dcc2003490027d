"""Small notebooks, each checked by comparing its jobs with direct calls in the same kernel."""

import textwrap


def play(kernel, workspace, text):
    """Run cells that are separated by `---`. One that starts with `# PATH.py` is written to there."""
    for cell in textwrap.dedent(text).split("\n---\n"):
        first, _, rest = cell.strip().partition("\n")
        if first.startswith("# ") and first.endswith(".py"):
            workspace.write(first[2:], rest + "\n")
            kernel.run("__import__('importlib').invalidate_caches()")
        else:
            reply = kernel.run(cell)
    return reply


def compare(kernel, workspace, text, expected, configs="[{}]"):
    """Check that `work` gives `expected` in jobs, with no notice, and then in the kernel."""
    play(kernel, workspace, text)
    kernel.run(f"sweep = launch(work, {configs}); from_jobs = sweep.results()")
    assert kernel.value("from_jobs") == expected
    assert kernel.value("sweep.notices") == []
    assert kernel.value(f"[work(**config) for config in {configs}]") == expected
