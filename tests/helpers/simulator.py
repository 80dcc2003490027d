"""NVIDIA GPUs for a machine that has none: a driver that keeps books and computes nothing.

The real nvidia-ml-py talks to it. `Simulator("16,16x,24n", ...)` gives cards of 16, 16 and 24 GiB,
the second in exclusive mode and the third without NVML figures. It models CUDA_VISIBLE_DEVICES,
CUDA's largest-first order, a fork after cuInit, shared memory with 300 MiB a context, and (with
`host_pids`) a container. GPUSIM_PIDS=none, one or mps gives the process lists of a newer
container, of gVisor and of MPS; "wddm" gives Windows's, with a desktop, and memory that overflows
without an error. Jobs use it through `import simcuda`. It does not model time.

Faults: a "broken" card fails every allocation unseen by NVML, an "old" one has no kernel image, and
a "dead" one fails cuInit. NVML reports a "lost" or "prohibited" one, answers 999 for a "fallen" one,
blocks on a "hung" one, shows no utilisation on a "waiting" one, and lists two instances of a "mig"
one, which CUDA cannot use. On a "slow" one it counts the memory in use, creates the file `answering`,
and holds that answer back. With "mismatch" on card 0 it does not start.

`as_amd` puts the same cards beneath the real amdsmi, for jobs that `import simhip`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

SOURCES = Path(__file__).parent / "gpusim"


def build_driver(folder):
    if os.name == "nt":  # systems/wine.sh has put it there
        return Path(os.environ["WINDIR"], "System32")
    compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
    for library, flags in (("libcuda.so.1", []), ("libnvidia-ml.so.1", ["-DNVML"])):
        build = [*compiler, "-shared", "-fPIC", f"-Wl,-soname,{library}", *flags]
        subprocess.run([*build, SOURCES / "driver.c", "-o", folder / library], check=True)
    return folder


class Simulator:
    def __init__(self, cards, state, driver, host_pids=False):
        self.state = state
        (state / "contexts").mkdir(parents=True)
        (state / "events.jsonl").touch()
        self.uuids, lines = [], []
        for card in filter(None, cards.split(",")):
            size, exclusive, no_figures = re.fullmatch(r"(\d+)(x?)(n?)", card).groups()
            self.uuids.append(f"GPU-{uuid.uuid4()}")
            traits = f"{int(size) << 30} {len(exclusive)} {len(no_figures)}"
            lines.append(f"{self.uuids[-1]} {traits} Simulated GPU {size}GB\n")
        (state / "gpus").write_text("".join(lines))
        self.env = {
            "GPUSIM_DIR": str(state),
            "LD_LIBRARY_PATH": _prepend("LD_LIBRARY_PATH", driver),
            "PYTHONPATH": _prepend("PYTHONPATH", SOURCES),
            **({"GPUSIM_HOST_PIDS": "1"} if host_pids else {}),
        }

    def as_amd(self):
        """The variables that make these AMD's cards. A "nameless" one has no serial number."""
        wrapper, library = Path(sys.prefix, "amdsmi"), self.state / "lib" / "libamd_smi.so"
        bound = (wrapper / "amdsmi" / "amdsmi_wrapper.py").read_text()
        names = set(re.findall(r"_libraries\['libamd_smi.so'\]\.(\w+)", bound))
        stubs = self.state / "stubs.c"  # 2 is "not supported"
        stubs.write_text(
            "".join(f"__attribute__((weak)) int {n}() {{ return 2; }}\n" for n in names)
        )
        library.parent.mkdir()
        build = ["cc", "-shared", "-fPIC", "-DAMD", SOURCES / "driver.c", stubs, "-o", library]
        subprocess.run(build, check=True)
        path = f"{wrapper}{os.pathsep}{self.env['PYTHONPATH']}"
        return {"GPUSIM_AMD": "1", "ROCM_PATH": str(self.state), "PYTHONPATH": path}

    def fault(self, kind, card, present=True):
        path = self.state / f"{kind}.{card}"
        path.touch() if present else path.unlink(missing_ok=True)

    def events(self, kind=None):
        """Every init, context, alloc, free, oom and unavailable so far, from all processes."""
        *lines, _being_written = (self.state / "events.jsonl").read_text().split("\n")
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def most_at_once(self):
        """For each card, the most processes that were between an alloc and a free together."""
        holders, most = {}, {}
        for event in self.events():
            here = holders.setdefault(event["gpu"], set())
            if event["event"] == "alloc":
                here.add(event["pid"])
                most[event["gpu"]] = max(most.get(event["gpu"], 0), len(here))
            elif event["event"] == "free":
                here.discard(event["pid"])
        return most


def _prepend(name, path):
    return os.pathsep.join(filter(None, [str(path), os.environ.get(name)]))
