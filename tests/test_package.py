"""The package as a whole: its layers, its imports, and installing it."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["notebook", "client", "scheduler", "backends", "worker", "shipping", "store", "system"]


def test_imports_point_down_the_layers():
    package, checked = ROOT / "jupyter_gpujobs", 0
    for path in package.glob("*/**/*.py"):
        folders = path.relative_to(package).parts[:-1]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level > len(folders):
                target = (node.module or node.names[0].name).partition(".")[0]
                assert LAYERS.index(target) >= LAYERS.index(folders[0]), f"{path} imports {target}"
                checked += 1
    assert checked


def test_importing_and_launching_load_nothing_heavy(workspace):
    done = workspace.script("""
        import sys
        from jupyter_gpujobs import *
        launch(int, [{}]).results()
        print(sorted({"ipywidgets", "IPython", "pandas", "torch", "numpy", "optuna"} & set(sys.modules)))
    """)
    assert done.stdout == "[]\n"


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(workspace, tmp_path, source):
    def run(*command, cwd=tmp_path):
        return subprocess.run(
            command, cwd=cwd, env=workspace.env, check=True, stdout=subprocess.PIPE
        ).stdout

    copy = tmp_path / "copy"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", copy)
        (requirement,) = tmp_path.glob("dist/*.whl")
    else:
        run("git", "init", "-q", cwd=copy)
        run("git", "add", ".", cwd=copy)
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            "commit",
            "-qm",
            "all",
            cwd=copy,
        )
        requirement = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", requirement)
    shutil.rmtree(copy)
    code = "import jupyter_gpujobs as g; print(g.launch(lambda x: -x, g.grid(x=[1, 2])).results())"
    assert run("venv/bin/python", "-c", code) == b"[-1, -2]\n"
    assert b"2 done" in run("venv/bin/gpujobs", "list")
    assert list(tmp_path.glob("venv/lib/*/site-packages/jupyter_gpujobs/py.typed"))
