"""A secret from the environment reaches a job, and nothing that is stored or shown."""

import pytest

from jupyter_gpujobs.secrets import Secrets

TOKEN = "hf_" + "s3cr3t" * 5


def holding(folder, *but):
    files = (each for each in folder.rglob("*") if each.is_file() and each.name not in but)
    return [each.name for each in files if TOKEN.encode() in each.read_bytes()]


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("SORT_KEY", "accuracy", False),
        ("SORT_KEY", "val_accuracy_top5", False),
        ("WANDB_KEY", "0123abcd0123abcd", True),
        ("EOS_TOKEN", "<|endoftext|>", False),
        ("TOKEN_MODEL", "gpt2-medium", False),
        ("DB_PASSWORD", "hunter", True),
    ],
)
def test_what_counts_as_a_secret(name, value, is_secret):
    assert (Secrets({name: value}).masked(value) != value) == is_secret


def test_a_stream_is_masked_wherever_it_is_cut():
    data = f"a {TOKEN} hf_{TOKEN} h".encode()
    for at in range(1, len(data)):
        pieces = map(Secrets({"HF_TOKEN": TOKEN}).masked_piece, (data[:at], data[at:], b""))
        assert b"".join(pieces) == b"a <hidden: HF_TOKEN> hf_<hidden: HF_TOKEN> h"


@pytest.mark.slow
def test_a_job_gets_it_and_the_store_has_only_its_name(workspace):
    workspace.write(
        "settings.py", f"import os\nHEADER = 'Bearer ' + os.environ['HF_TOKEN']\nCOPY = {TOKEN!r}"
    )
    workspace.write("bad.py", "import sys; raise ValueError(sys.argv)")
    kernel = workspace.kernel(HF_TOKEN=TOKEN)
    kernel.run("import settings; token = os.environ['HF_TOKEN']; settings.later = [token.encode()]")
    kernel.run(f"""
        %%gpu_sweep how=["good", token] --name secret
        held = [token, settings.HEADER, settings.COPY, *settings.later, {TOKEN!r}, how]
        print(held); display(held)
        if how != "good" and not os.path.exists("fixed"):
            !{{sys.executable}} bad.py --token {{token}}
            raise ValueError(held)
        {{"token": token, "header": settings.HEADER, "how": how}}
    """)
    assert kernel.value("statuses(sweep.wait()), sweep[0].result()['token']") == (
        ["done", "failed"],
        TOKEN,
    )
    kernel.run("sweep.to_html('page.html');")
    assert kernel.value("sweep[0].log").count("<hidden: HF_TOKEN>") == 5
    assert holding(workspace.store, "result") == [] and "s3cr3t" not in (
        workspace.folder / "page.html"
    ).read_text("utf-8")
    workspace.write("fixed")
    retry = "from jupyter_gpujobs import *; job = attach('secret').retry_failed().wait()[1]"
    retry += "; print(job.reason)"
    assert "needs the secret HF_TOKEN" in workspace.python("-c", retry).stdout
    done = workspace.python("-c", f"{retry}; print(job.result())", HF_TOKEN="hf_rotated_since")
    assert "'header': 'Bearer hf_rotated_since'" in done.stdout


@pytest.mark.slow
def test_one_that_env_gives_is_not_stored_either(shared, shared_workspace):
    shared.run(f"""
        os.environ["API_KEY"] = mine = "notebooks-" + {TOKEN!r}
        def work(fails): return 1 / (not fails) and (os.environ["API_KEY"], mine)
    """)
    shared.run(f"sweep = launch(work, grid(fails=[0, 1]), env={{'API_KEY': {TOKEN!r}}}).wait()")
    shared.run("del os.environ['API_KEY']")
    assert shared.value("sweep[0].result()") == (TOKEN, f"notebooks-{TOKEN}")
    assert holding(shared_workspace.store, "result") == []
