"""A logger's handlers and filters do in a job what they do in the notebook."""

import pytest
from cells import swept

GATHERING = """
import io, logging
lr, lines = 0, []
class Gather(logging.Handler):
    def emit(self, record): lines.append(record.getMessage())
log = logging.getLogger("run")
---
"""
KIT = """
# kit.py
import logging
lines = []
class Gather(logging.Handler):
    def emit(self, record): lines.append(record.getMessage())
logging.getLogger("kit").addHandler(Gather())
"""
CASES = {
    "the notebook's handler": ("logging.root.addHandler(Gather())", "", "lines", ["a"]),
    "a line that has the axis": ("log.addHandler(Gather()); log.error(lr)", "", "lines[1:]", ["a"]),
    "a buffer": (
        "def attach():\n    log.addHandler(logging.StreamHandler(text := io.StringIO()))\n"
        "    return text\ntext = attach()",
        "",
        "text.getvalue().split()",
        ["a"],
    ),
    "a filter": ("log.addFilter(lambda record: lines.append(record.msg))", "", "lines", ["a"]),
    "one that cannot be pickled": (
        "class Locked(Gather):\n    def __init__(self):\n        super().__init__()\n"
        "        self.own = __import__('threading').Lock()\nlog.addHandler(Locked())",
        "",
        "lines",
        ["a"],
    ),
    "one that the body adds": ("pass", "log.addHandler(Gather())", "lines", []),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_they_hear_the_cells_above_and_the_job_but_not_a_trial(kernel, workspace, case):
    above, first, heard, earlier = CASES[case]
    body = f"{first}\nlog.warning(f'lr{{lr}}')\n{heard}"
    cells = [above, "log.warning('a')", f"#b\n{body}", f"#b\n%%gpu_sweep lr=[1, 2]\n{body}"]
    results = swept(kernel, workspace, GATHERING + "\n---\n".join(cells))
    assert results == [[*earlier, "lr1"], [*earlier, "lr2"]]


def test_a_reused_process_has_each_once(kernel, workspace):
    cells = "log.addHandler(Gather())\n---\n%%gpu_sweep lr=[1, 2, 3, 4, 5] --reuse\nlog.error(lr)\nlines"
    assert swept(kernel, workspace, GATHERING + cells) == [[each] for each in "12345"]


def test_a_handler_that_was_removed_hears_nothing(kernel, workspace):
    cells = "log.addHandler(one := Gather())\n---\nlog.removeHandler(one)\n---\n"
    body = "%%gpu_sweep lr=[1]\nlog.warning(lr)\nlines, lr"
    assert swept(kernel, workspace, GATHERING + cells + body) == [([], 1)]


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["jupyter_gpujobs, kit", "kit, jupyter_gpujobs"])
def test_a_scripts_handlers_hear_each_line_once(workspace, imports):
    workspace.write("kit.py", KIT)
    done = workspace.script(f"""
        import io, logging, {imports}
        logging.getLogger("kit").addHandler(logging.StreamHandler(text := io.StringIO()))
        def work(n):
            logging.getLogger("kit").warning(n)
            return kit.lines, text.getvalue()
        for reuse in (False, True):
            configs = [{{"n": n}} for n in "abc"]
            print(jupyter_gpujobs.launch(work, configs, reuse=reuse).results())
    """)
    assert done.stdout.splitlines() == [repr([([n], f"{n}\n") for n in "abc"])] * 2


@pytest.mark.parametrize(
    "cell",
    [
        "logging.basicConfig(filename='run.log', level=logging.INFO)",
        "logging.getLogger('run').addHandler(logging.FileHandler('run.log'))\n"
        "logging.getLogger('run').setLevel(logging.INFO)",
        "class Own(logging.FileHandler): pass\n"
        "logging.basicConfig(handlers=[Own('run.log')], level=logging.INFO)",
    ],
    ids=["root", "named", "a subclass"],
)
def test_lines_for_a_file_are_in_the_jobs_log(kernel, cell):
    kernel.run(f"import logging\n{cell}")
    work = "lambda: logging.getLogger('run.part').info('hello')"
    assert kernel.value(f"launch({work}, [{{}}]).wait()[0].log") == "hello\n"


def test_a_job_does_not_read_a_log_file_that_lacks_its_lines(kernel):
    kernel.run("""
        import logging
        logging.basicConfig(filename="run.log", format="%(message)s")
        def work(has_handler):
            if has_handler:
                logging.root.addHandler(logging.FileHandler("run.log"))
            logging.error("hello")
            return open("run.log").read()
        sweep = launch(work, grid(has_handler=[False, True])).wait()
    """)
    assert "Use job.log" in kernel.value("sweep[0].reason")
    assert kernel.value("sweep[1].result()") == "hello\n"
