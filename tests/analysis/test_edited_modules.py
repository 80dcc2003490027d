"""After a local module is edited, no job mixes its new code with values from the old."""

import pytest
from cells import play_notebook, refused, swept

KIT = """
RATE = {0}
def scale(x): return x * {0}
class Net:
    def __init__(self): self.size = {0}
"""
LOADER = "import os\ndef load(): return [os.getpid()]\n"
CELLS = """
#imports
import kit, loader
from kit import RATE, Net, scale
---
#values
base, net, lr = scale(1), Net(), 1
data = loader.load()
"""
SWEEP = "#sweep\n%%gpu_sweep lr=[2]\nRATE, base, net.size, scale(lr), data"
AUTORELOAD = "%load_ext autoreload\n%autoreload 2"


@pytest.fixture
def edited(own_notebook, workspace):
    workspace.write("kit.py", KIT.format(1))
    workspace.write("loader.py", LOADER)
    own_notebook.run("%load_ext jupyter_gpujobs")
    return own_notebook


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("pass", "pass"),
        ("pass", "import importlib; importlib.reload(kit)"),
        (AUTORELOAD, "print(scale(1))"),
    ],
    ids=["not reloaded", "reloaded", "autoreload"],
)
def test_values_from_the_old_text_are_made_again(edited, workspace, first, then):
    play_notebook(edited, workspace, f"{first}\n---{CELLS}")
    workspace.write("kit.py", KIT.format(22))
    workspace.write("loader.py", LOADER)  # saved, and no different
    reply = play_notebook(edited, workspace, f"{then}\n---\n{SWEEP}")
    assert edited.value("sweep.results()") == [(22, 22, 22, 44, edited.value("data"))]
    assert "The kernel has read an older kit.py." in reply.stream("stdout")


@pytest.mark.slow
def test_an_edit_reaches_through_a_module_that_was_not_reloaded(edited, workspace):
    workspace.write("loader.py", "from kit import RATE\ndef load(): return [RATE]\n")
    edited.run("import importlib, kit, loader")
    workspace.write("kit.py", KIT.format(22))
    cells = "importlib.reload(kit)\n---\ndata = loader.load()\n---\n%%gpu_sweep n=[1]\ndata * n"
    assert swept(edited, workspace, cells) == [[22]]


@pytest.mark.slow
def test_a_refusal_names_the_edited_file(edited, workspace):
    edited.run("import kit\ncount = open('cache', 'w').write('x' * kit.RATE)")
    workspace.write("kit.py", KIT.format(22))
    error = refused(edited, workspace, "%%gpu_sweep n=[1]\ncount * n")
    assert "kit.py has changed since the kernel read it. To make count" in error
