"""A real Dask scheduler and workers on loopback, each worker in a directory of its own."""

import glob
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import until


@dataclass
class Worker:
    process: subprocess.Popen
    folder: Path

    def scratch(self):
        """The folders that agents have here."""
        # Not `Path.glob`, which raises when a folder is removed beneath it.
        return list(map(Path, glob.glob(f"{self.folder}/local/**/gpujobs-*", recursive=True)))


class Cluster:
    def __init__(self, workspace, tls=()):
        """`tls` are the flags that give the scheduler and the workers their certificates."""
        self._workspace, self._tls, self.workers = workspace, tls, []
        self._protocol = ["--protocol", "tls" if tls else "tcp"]
        note = workspace.root / "scheduler.json"
        flags = ["--port", "0", "--scheduler-file", note]
        self.scheduler = self._start("scheduler", workspace.root / "scheduler", flags, {})
        until(lambda: note.exists() and note.read_text().rstrip().endswith("}"))
        self.address = json.loads(note.read_text())["address"]

    def worker(self, cards="", *flags, **env):
        """`cards` is its CUDA_VISIBLE_DEVICES. Without a nanny, so that a kill is final."""
        folder = self._workspace.root / f"worker{len(self.workers)}"
        flags = [self.address, "--no-nanny", "--nthreads", "1", *flags]
        flags += ["--local-directory", folder / "local", "--name", folder.name]
        process = self._start("worker", folder, flags, {"CUDA_VISIBLE_DEVICES": cards, **env})
        self.workers.append(Worker(process, folder))
        return self.workers[-1]

    def processes(self):
        """What the workspace has running besides Dask itself."""
        own = {self.scheduler.pid, *(worker.process.pid for worker in self.workers)}
        return [each for each in self._workspace.processes() if each.pid not in own]

    def close(self):
        for process in [*(worker.process for worker in self.workers), self.scheduler]:
            process.kill()
            process.wait()

    def _start(self, kind, folder, flags, env):
        folder.mkdir()
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *local, *self._protocol]
        quiet = {
            "DASK_DISTRIBUTED__DIAGNOSTICS__NVML": "False"
        }  # the simulator knows only our calls
        with open(folder / "dask.log", "w") as log:
            return subprocess.Popen(
                [*command, *self._tls, *flags],
                cwd=folder,
                env=self._workspace.env | quiet | env,
                stdout=log,
                stderr=log,
            )
