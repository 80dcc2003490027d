"""Small notebooks, each checked by comparing its jobs with direct calls in the same kernel."""

import textwrap


def play(kernel, workspace, text):
    """Run cells that are separated by `---`. One that starts with `# PATH.py` is written to there."""
    reply = None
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


def play_notebook(kernel, workspace, text):
    """Run cells as `play` does, and give the last one's reply, though that may have failed.

    A first line such as `#a` is the cell's id. A cell that ends in `1 / 0` is meant to fail.
    """
    *cells, last = textwrap.dedent(text).strip().split("\n---\n")
    for cell in (*cells, last):
        first, _, rest = cell.partition("\n")
        if first.startswith("# "):
            play(kernel, workspace, cell)
            continue
        key, code = (first[1:], rest) if first.startswith("#") else (None, cell)
        reply = kernel.finish(kernel.start(code, cell=key))
        assert cell is last or bool(reply.error) == cell.endswith("1 / 0"), reply.error
    return reply


def swept(kernel, workspace, text):
    """The results of a notebook that ends in a sweep, which must have no notice."""
    reply = play_notebook(kernel, workspace, text)
    assert not reply.error, reply.error
    results, notices = kernel.value("sweep.results(), sweep.notices")
    assert notices == []
    return results


def refused(kernel, workspace, text):
    """The error of a notebook whose sweep must not start."""
    error = play_notebook(kernel, workspace, text).error
    assert error.startswith(("UsageError", "ShippingError")), error
    assert kernel.value("list_sweeps()") == []
    return error
