"""Notebooks that use a real card, each swept and compared with Run All. notebooks.txt has them.

A notebook's first line has its name and flags. It is tried once unless `untried`, and swept again with
`reuse` or for `replicates` if it says so. With `no-cuda`, the kernel must not start CUDA.
`$` is the swept value. The last line gives a score, and then a figure of the data.
"""

import ast
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.heavy]

PARTS = {
    "HEAD": "import torch\nfrom torch import nn\ntorch.manual_seed(0)\n"
    'device = "cuda" if torch.cuda.is_available() else "cpu"',
    "DATA": "X = torch.randn(64, 8, device=device)\ny = X.sum(1, keepdim=True)",
    "MODEL": "model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2), nn.Linear(16, 1)).to(device)\n"
    "opt = torch.optim.Adam(model.parameters(), lr=$)",
    "TRAIN": "for _ in range(5):\n    opt.zero_grad()\n    loss = ((model(X) - y) ** 2).mean()\n"
    "    loss.backward()\n    opt.step()\nloss.item(), X.sum().item()",
}
TEXTS = Path(__file__).with_name("notebooks.txt").read_text().split("=== ")[1:]
RATES = [0.05, 0.02]


def run_all(workspace, text, rate):
    *lines, last = text.replace("$", str(rate)).replace("\n---\n", "\n").splitlines()
    script = workspace.write(f"all{rate}.py", "\n".join([*lines, f"print(repr(({last})))"]))
    return workspace.start(script, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("notebook", TEXTS, ids=lambda text: text.partition(" |")[0])
def test_a_sweep_gives_what_run_all_gives(on_card, notebook):
    title, _, text = notebook.strip().partition("\n")
    flags = title.partition("|")[2].split()
    text = re.sub(rf"(?m)^({'|'.join(PARTS)})$", lambda found: PARTS[found[1]], text)
    if text.startswith("# kit.py"):
        module, _, text = text.partition("\n---\n")
        on_card.write("kit.py", module)
    imports = {*re.findall(r"(?m)^(?:import|from) (\w+)", text)} - {"kit", *sys.stdlib_module_names}
    if missing := [name for name in imports if not find_spec(name)]:
        pytest.skip(f"needs {missing}")
    # Notebooks may run side by side, since none needs much of the card.
    on_card.env |= {"GPUJOBS_RUNTIME_DIR": str(on_card.root / "leases"), "OMP_NUM_THREADS": "1"}
    on_card.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    plain = [run_all(on_card, text, rate) for rate in RATES]
    kernel, cells = on_card.kernel(), text.replace("$", "0.1").split("\n---\n")
    for number, cell in enumerate(cells[:-1] if "untried" in flags else cells):
        kernel.run(cell, cell=f"c{number}")
    expected = [ast.literal_eval(each.communicate()[0].splitlines()[-1]) for each in plain]

    def sweep(line):
        kernel.run(f"%%gpu_sweep {line} --wait\n{cells[-1]}", cell=f"c{len(cells) - 1}")
        print(line, *kernel.value("sweep.source, sweep[0].log[-1000:]"), sep="\n")
        assert kernel.value("sweep.notices") == []
        return kernel.value("sweep.results()")

    assert sweep(f"lr={RATES}") == expected
    kernel.run("dict(sweep[0].variables);")
    if "reuse" in flags:
        assert sweep(f"lr={RATES} --reuse") == expected
    if "replicates" in flags:
        one, two = sweep("seed=range(2)")
        assert one[0] != two[0] and one[1] == two[1]
    if "no-cuda" in flags:
        assert kernel.value("driver_is_initialised()") is False
