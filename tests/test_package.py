"""The package as a whole: its layers, its imports, and installing it."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "jupyter_gpujobs"
LAYERS = [
    *(
        "__main__",
        "huggingface",
        "lightning",
        "notebook",
        "dashboard",
        "cli",
        "client",
        "warm",
    ),
    *(
        "supervisor",
        "search",
        "model",
        "cluster",
        "local",
        "gpus",
        "worker",
        "shipping",
        "configs",
        "analysis",
        "store",
        "system",
        "extras",
        "secrets",
        "errors",
        "wording",
    ),
]


def imports():
    """Which of our files each one imports, at its top or inside a function."""
    files = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
    }
    graph = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                folder = path.parents[node.level - 1].relative_to(PACKAGE).parts
                base = [*folder, *filter(None, [node.module])]
                for whole in (".".join([*base, alias.name]) for alias in node.names):
                    graph[name].add(whole if whole in files else ".".join(base))
    return graph


def test_imports_point_down_the_layers():
    pairs = [(name, target) for name, targets in imports().items() for target in targets]
    assert len(pairs) > 300
    for name, target in pairs:
        upper, lower = (LAYERS.index(each.partition(".")[0]) for each in (name, target))
        assert upper <= lower, f"{name} imports {target}"


def test_only_system_asks_which_system_this_is():
    files = PACKAGE.rglob("*.py")
    asks = re.compile(r"sys\.platform|os\.name\b|platform\.system|psutil\.(WINDOWS|MACOS|POSIX)")
    asking = [file.relative_to(ROOT) for file in files if asks.search(file.read_text())]
    assert {file.parts[1] for file in asking} == {"system"}


def test_no_files_import_each_other_in_a_circle():
    graph = imports()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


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
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules"))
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


@pytest.mark.heavy
def test_the_gpu_tests_fail_when_none_could_run():
    command = ["make", "test-gpu", f"PYTHON={sys.executable}", "CUDA_VISIBLE_DEVICES="]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode and "nothing was checked on a GPU" in done.stdout
