"""Jobs that use one path each get what they would alone, and no job's file is lost."""
# ruff: noqa: E501

import shutil

import pytest

HELPERS = """
import ctypes, glob, pathlib, shutil, subprocess
def meet(n, stage=""):
    "Returns once the other job is here too, if they run together."
    open(f"here-{stage}{n}", "w").close()
    until(lambda: len(glob.glob(f"here-{stage}?")) > 1)
def natively(path, text=None):
    c = ctypes.cdll.ucrtbase if os.name == "nt" else ctypes.CDLL(None)
    c.fopen.restype = ctypes.c_void_p
    if not (file := ctypes.c_void_p(c.fopen(str(path).encode(), b"w" if text else b"r"))):
        raise OSError(f"Unable to open {path}")
    buffer = ctypes.create_string_buffer(99)
    c.fputs(text.encode(), file) if text else c.fgets(buffer, 99, file)
    c.fclose(file)
    return text or buffer.value.decode()
def kept(sweep, name):
    return [[each.read_text() for each in job.path.rglob(name)] for job in sweep]
"""


@pytest.fixture
def here(shared, shared_workspace):
    for each in shared_workspace.folder.glob("[!.]*"):
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    shared.run(HELPERS)
    return shared_workspace.folder


def test_each_job_has_its_own_and_the_folder_gets_the_last(shared, here):
    (here / "best.pt").write_text("trial")
    shared.run("""
        def work(n):
            before = open("best.pt").read()
            with open("best.pt", "w") as file: file.write(str(n))
            with open("all.log", "a") as file: file.write(f"{n}\\n")
            pathlib.Path(f"model-{n}.txt").write_text("mine")
            meet(n)
            until(lambda: n != 2 or os.path.exists("others-ended"))
            return before, open("best.pt").read(), glob.glob("*.pt"), os.path.exists("model-1.txt")
        sweep = launch(work, grid(n=[1, 2, 3]))
        sweep[0].result(), sweep[2].result()
        open("others-ended", "w").close()
    """)
    assert shared.value("sweep.results()") == [("trial", n, ["best.pt"], True) for n in "123"]
    assert shared.value("kept(sweep, 'best.pt'), kept(sweep, '*.txt')") == (
        [["1"], ["2"], ["3"]],
        [[]] * 3,
    )
    assert (here / "best.pt").read_text() == "2"
    assert sorted((here / "all.log").read_text().split()) == ["1", "2", "3"]
    [notice] = shared.value("sweep.notices")
    assert "its own best.pt" in notice and "one at a time" not in notice
    assert shared.value("[job.result()[:2] for job in sweep.add(grid(n=[4]))]") == [("trial", "4")]
    assert shared.value("[job.attempts for job in sweep.wait()]") == [1] * 4
    assert (here / "best.pt").read_text() == "4"


OWN_FOLDERS = """
%%gpu_sweep n=[1, 2] seed=[0, 1] --gpu-ids 0
shutil.rmtree("scratch", ignore_errors=True)
os.mkdir("scratch")
os.makedirs(out, exist_ok=True)
found = sorted(os.listdir(out))
for epoch in range(n):
    os.makedirs(folder := os.path.join(out, "checkpoint-" + str(epoch)))
    with open("scratch/draft", "w") as file: file.write(f"{n} {seed}")
    os.replace("scratch/draft", os.path.join(folder, "weights"))
if not os.path.exists(f"model-{n}.txt"):
    pathlib.Path(f"model-{n}.txt").write_text(str(seed))
if not os.path.isdir("features"):
    os.makedirs("features", exist_ok=True)
    pathlib.Path("features/x").write_text(str(n))
texts = [p.read_text() for p in sorted(out.rglob("weights"))]
found, texts, open(f"model-{n}.txt").read(), open("features/x").read()
"""


def test_folders_and_names_that_only_some_axes_vary_are_each_jobs_own(shared, here):
    (here / "scratch").mkdir()
    (here / "scratch/old").touch()
    shared.run("out = pathlib.Path('results').resolve()")
    shared.run(OWN_FOLDERS)
    assert shared.value("sweep.results()") == [
        ([], [f"{n} {seed}"] * n, str(seed), str(n)) for n in (1, 2) for seed in (0, 1)
    ]
    assert (here / "results/checkpoint-1/weights").read_text() == "2 1"
    assert [(here / f"model-{n}.txt").read_text() for n in (1, 2)] == ["1", "1"]
    assert list((here / "scratch").iterdir()) == []


FILL = """
import random
def work(n):
    meet(n)
    folder = pathlib.Path("data")
    if not folder.exists():
        with open("fills.log", "a") as file: file.write("x")
        folder.mkdir()
        for at in range(8):
            (folder / f"part{at}").write_text("1")
            time.sleep(0.02)
            MISHAP
    return n * len(list(folder.iterdir()))
sweep = launch(work, grid(n=[1, 2, 3]), retries=1)
"""


@pytest.mark.parametrize(
    ("mishap", "fills"),
    [("pass", 1), ("os.path.getsize('fills.log') > 1 or os._exit(1)", 2), ("random.random()", 3)],
)
def test_a_folder_that_is_filled_if_missing_is_filled_once_and_whole(shared, here, mishap, fills):
    shared.run(FILL.replace("MISHAP", mishap))
    assert shared.value("sweep.results()") == [8, 16, 24]
    assert len((here / "fills.log").read_text()) == fills
    assert len(list((here / "data").iterdir())) == 8


def test_what_a_job_has_trained_is_no_fill_for_the_others(shared, here):
    shared.run("""
        def work(n):
            model = bytearray()
            model += b"x" * n
            if not os.path.exists("model.bin"):
                pathlib.Path("model.bin").write_bytes(model)
            shutil.rmtree("out", ignore_errors=True)
            os.makedirs("out")
            pathlib.Path(f"out/{n}.txt").write_text("")
            return len(open("model.bin").read())
        sweep = launch(work, grid(n=[1, 2]), gpu_ids=0)
    """)
    assert shared.value("sweep.results()") == [1, 2]
    assert shared.value("kept(sweep, '?.txt')") == [[""], [""]]


# Each returns its `n`, as it would alone.
HABITS = {
    "a renamed folder": "os.makedirs('out', exist_ok=True); write('out/m', n); shutil.move('out', f'run{n}')\nreturn read(f'run{n}/m')",
    "a marker": "ready = os.path.exists('.done')\nif not ready: write('data', n); pathlib.Path('.done').touch()\nreturn read('data')",
    "a default": "if not os.path.exists('best'): pathlib.Path('best').write_text('0')\nwrite('best', read('best') + n)\nreturn read('best')",
    "a cleared folder": "shutil.rmtree('out', True); os.makedirs('out', exist_ok=True)\nwith open('out/log', 'a') as f: f.write(str(n))\nreturn read('out/log')",
    "a new folder": "os.mkdir('out'); write(f'out/{n}.txt', n)\nreturn read(f'out/{n}.txt')",
    "chdir": "os.mkdir('run'); write('x', n); os.chdir('run')\nreturn read('../x')",
    "savetxt": "import numpy; numpy.savetxt('x.txt', [n]); assert current_job().attempt == 1\nreturn int(numpy.loadtxt('x.txt'))",
    "a command": "os.makedirs('out', exist_ok=True); write('out/m', n); os.system(f'cp -r out run{n}')\nreturn read(f'run{n}/m')",
    "a link": "write('best', n); os.symlink('best', 'last')\nreturn read('last')",
}  # fmt: skip


@pytest.mark.posix
@pytest.mark.heavy
@pytest.mark.parametrize("body", HABITS.values(), ids=HABITS)
def test_habits_with_files_give_what_they_give_alone(shared, here, body):
    shared.run(
        "def write(path, n): pathlib.Path(path).write_text(str(n))\ndef read(path): return int(open(path).read())"
    )
    shared.run("def work(n):\n    " + body.replace("\n", "\n    "))
    assert shared.value("launch(work, grid(n=[1, 2, 3]), gpu_ids=0).results()") == [1, 2, 3]


def test_a_log_that_the_first_job_begins_stays_shared(shared, here):
    shared.run("""
        def work(n):
            is_new = not os.path.exists("results.csv")
            n == 3 or meet(n)
            with open("results.csv", "w" if is_new else "a") as file: file.write(str(n))
        launch(work, grid(n=[1, 2, 3])).results()
    """)
    assert sorted((here / "results.csv").read_text()) == ["1", "2", "3"]


@pytest.mark.slow
def test_a_file_under_a_lock_stays_shared(shared, here):
    shared.run("""
        def work(n):
            with open("count.lock", "w") as lock:
                if os.name == "nt":
                    __import__("msvcrt").locking(lock.fileno(), 1, 1)
                else:
                    __import__("fcntl").flock(lock, 2)
                count = pathlib.Path("count.txt")
                count.write_text(count.read_text() + "x" if count.exists() else "x")
        sweep = launch(work, grid(n=range(4))).wait()
    """)
    assert ((here / "count.txt").read_text(), shared.value("sweep.notices")) == ("xxxx", [])


EDITS = {
    "all edit": "with open('data', 'r+') as file: seen = file.read(); file.write('x')",
    "one edits": "with open('data', 'r+' if n == 1 else 'r') as file: seen = file.read(); n > 1 or file.write('x')",
    "a map": "data = numpy.memmap('data'); seen = bytes(data).decode(); data += 1; data.flush()",
}


@pytest.mark.parametrize("body", EDITS.values(), ids=EDITS)
def test_a_job_fails_if_another_changed_its_file_in_place(shared, here, body):
    (here / "data").write_text("a")
    shared.run(f"import numpy\ndef work(n):\n    {body}\n    return seen")
    shared.run("sweep = launch(work, grid(n=[1, 2, 3]), gpu_ids=0).wait()")
    statuses = "[job.status for job in sweep.wait()]"
    assert shared.value(f"sweep[0].result(), {statuses}") == ("a", ["done", "failed", "failed"])
    assert "data in place" in shared.value("sweep[1].reason")
    shared.run("sweep.retry_failed()")
    assert shared.value(statuses) == ["done", "failed", "failed"]
    (here / "data").write_text("a")
    shared.run("sweep.retry_failed()")
    assert shared.value("sweep[1].result()") == "a"


@pytest.mark.posix
def test_a_file_that_is_only_read_or_locked_stays_shared(shared, here):
    (here / "data").write_text("a")
    (here / "count").write_text("")
    shared.run("""
        import fcntl, numpy
        rows = numpy.memmap("rows", mode="w+", shape=3)
        def work(n):
            rows[n] = numpy.memmap("data")[0] + n
            with open("count", "r+") as file:
                fcntl.flock(file, 2)
                file.write(file.read()[:0] + "x")
        launch(work, grid(n=range(3))).results()
    """)
    assert (shared.value("bytes(rows)"), (here / "count").read_text()) == (b"abc", "xxx")


NATIVE = {
    "writer": "natively('best.h5', str(n))",
    "reader": "pathlib.Path('best.h5').write_text(str(n))",
}


@pytest.mark.parametrize("body", NATIVE.values(), ids=NATIVE)
def test_jobs_take_turns_at_a_path_that_native_code_uses(shared, here, body):
    (here / "best.h5").write_text("trial")
    shared.run(f"""
        def work(n):
            before, is_alone = natively("best.h5"), n == 3 or current_job().attempt > 1
            is_alone or meet(n, "read")
            {body}
            is_alone or meet(n, "written")
            return before, natively("best.h5")
    """)
    shared.run("sweep = launch(work, grid(n=[1, 2, 3]))")
    assert shared.value("sweep.results()") == [("trial", n) for n in "123"]
    assert shared.value("kept(sweep, 'best.h5')") == [["1"], ["2"], ["3"]]
    assert (here / "best.h5").read_text() == "3" and "one at a time" in shared.value(
        "sweep.notices"
    )[0]


def test_native_writers_that_do_not_overlap_run_once(shared, here):
    shared.run("""
        def work(n):
            gate()
            return os.path.exists("best.h5"), natively("best.h5", str(n))
        sweep = launch(work, grid(n=[1, 2]), gpu_ids=0)
        until(lambda: sweep[0].attempts)
    """)
    (here / "go").touch()
    assert shared.value("sweep.results()") == [(False, "1"), (False, "2")]
    assert shared.value("[job.attempts for job in sweep], kept(sweep, 'best.h5')") == (
        [1, 1],
        [["1"], ["2"]],
    )


@pytest.mark.posix
@pytest.mark.slow
def test_commands_and_scripts_have_the_jobs_files(shared, shared_workspace, here):
    script = (
        "import pathlib as p; p.Path('best.pt').write_text(p.Path('config.txt').read_text() * 2)"
    )
    shared_workspace.write("train.py", script)
    shared.run("""
        %%gpu_sweep n=[1, 2]
        pathlib.Path("config.txt").write_text(str(n))
        !{sys.executable} train.py
        !cat config.txt best.pt > both.txt
        meet(n)
        open("both.txt").read()
    """)
    assert shared.value("sweep.results(), [job.attempts for job in sweep]") == (
        ["111", "222"],
        [1, 1],
    )


def test_a_path_that_nothing_names_is_not_overwritten(shared, here):
    shared.run("""
        def work(n):
            name = bytes([120, 121]).decode()
            pathlib.Path(name).write_text(str(n))
            meet(n)
            return open(name).read()
        sweep = launch(work, grid(n=[1, 2]))
    """)
    assert shared.value("sweep.results(), kept(sweep, 'xy')") == (["1", "2"], [["1"], ["2"]])


LIBRARIES = """
%%gpu_sweep n=[1, 2]
import h5py, pyarrow as pa, pyarrow.parquet as pq, torch
from safetensors.torch import load_file, save_file
torch.save(n, "best.pt")
save_file({"n": torch.tensor(n)}, "best.safetensors")
pq.write_table(pa.table({"n": [n]}), "best.parquet")
with h5py.File("best.h5", "w") as file: file["n"] = n
shutil.copy("best.pt", current_job().path)
meet(n)
with h5py.File("best.h5") as file: from_h5 = int(file["n"][()])
{torch.load("best.pt"), int(load_file("best.safetensors")["n"]), from_h5, *pq.read_table("best.parquet")["n"].to_pylist()}
"""

TRAINER = """
%%gpu_sweep n=[1, 2]
import tokenizers, torch, transformers as t
model = t.BertForSequenceClassification(t.BertConfig(vocab_size=4, hidden_size=2 * n, num_hidden_layers=1, num_attention_heads=1, intermediate_size=2))
words = t.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")), pad_token="a")
data = [{"input_ids": [1, 2], "labels": 0}] * 2
how = t.TrainingArguments("out", num_train_epochs=2, eval_strategy="epoch", save_strategy="epoch", save_total_limit=1, load_best_model_at_end=True, report_to=[])
trainer = t.Trainer(model, how, train_dataset=data, eval_dataset=data, processing_class=words)
trainer.train()
trainer.save_model()
meet(n)
{t.AutoModel.from_pretrained("out").config.hidden_size // 2}
"""


@pytest.mark.heavy
@pytest.mark.parametrize("cell", [LIBRARIES, TRAINER], ids=["formats", "trainer"])
def test_the_usual_native_writers_run_together(shared, here, cell):
    shared.run(cell)
    assert shared.value("sweep.results(), [job.attempts for job in sweep]") == ([{1}, {2}], [1, 1])
