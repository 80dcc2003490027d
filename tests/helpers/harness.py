"""Real kernels and scripts, in a folder of their own, and a check that no process outlives them."""

import ast
import contextlib
import itertools
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from dataclasses import dataclass, field

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from simulator import Simulator

PRELUDE = """
%load_ext jupyter_gpujobs
from jupyter_gpujobs import *
import os, sys, time

def until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)

def gate(name="go"):
    "Holds a job until the test creates that file."
    until(lambda: os.path.exists(name), 250)

def sleeper():
    "Starts a process that leaves our session and sleeps, and gives its pid."
    import subprocess
    command = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    return subprocess.Popen(command, start_new_session=True).pid

def statuses(sweep):
    return [str(job.status) for job in sweep]
"""


def until(condition, timeout=90):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def alive(pid):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@dataclass
class Reply:
    """What one cell produced."""

    messages: list = field(default_factory=list)
    error: str = ""  # such as "ValueError: ..."

    def stream(self, name):
        streams = [m["content"] for m in self.messages if m["msg_type"] == "stream"]
        return "".join(content["text"] for content in streams if content["name"] == name)

    @property
    def displays(self):
        shown = [m for m in self.messages if m["msg_type"] in ("display_data", "execute_result")]
        return [message["content"]["data"] for message in shown]


_ports = itertools.cycle(range(2000))


def _address(folder):
    """Left to choose their ports, two kernels that start together may choose alike, and one dies."""
    if os.name != "nt":
        return {"transport": "ipc", "ip": f"{folder}/kernel"}
    first = 10_000 + 2000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    channels = ("shell", "iopub", "stdin", "hb", "control")
    ports = {f"{channel}_port": first + next(_ports) for channel in channels}
    return {"ip": "127.0.0.1", "cache_ports": False, **ports}


class Kernel:
    def __init__(self, folder, env, python, prelude):
        self.folder = folder
        self.messages = []  # everything that it has published so far
        self._sockets = tempfile.TemporaryDirectory()
        specs = KernelSpecManager(kernel_dirs=[])
        self.manager = KernelManager(kernel_spec_manager=specs, **_address(self._sockets.name))
        self.manager.kernel_spec.argv[0] = str(python)
        self.manager.start_kernel(cwd=str(folder), env=env)
        self.pid = self.manager.provisioner.pid
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.run(prelude)

    def start(self, code, interactive=True, cell=None, deleted=()):
        """`interactive=False` asks as nbconvert does. `cell` is an id, as JupyterLab sends."""
        content = {"code": textwrap.dedent(code).strip(), "silent": False, "store_history": True}
        content |= {"allow_stdin": interactive, "stop_on_error": False, "user_expressions": {}}
        metadata = {"cellId": cell, "deletedCells": list(deleted)} if cell else {}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        return request["header"]["msg_id"]

    def finish(self, request):
        reply = Reply()
        for at in itertools.count():  # a page may have taken some of its messages already
            if at == len(self.messages):
                self.messages.append(self.client.get_iopub_msg(timeout=280))
            message = self.messages[at]
            if message["parent_header"].get("msg_id") == request:
                reply.messages.append(message)
                if message["content"].get("execution_state") == "idle":
                    break
        while (answer := self.client.get_shell_msg(timeout=60))["parent_header"][
            "msg_id"
        ] != request:
            pass
        content = answer["content"]
        if content["status"] != "ok":
            reply.error = f"{content.get('ename')}: {content.get('evalue')}"
            reply.traceback = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(content.get("traceback", [])))
        return reply

    def run(self, code, interactive=True, cell=None):
        reply = self.finish(self.start(code, interactive, cell))
        assert not reply.error, f"{reply.error}\n{reply.traceback}"
        return reply

    def fails(self, code, interactive=True, cell=None):
        """The error that the cell must raise."""
        reply = self.finish(self.start(code, interactive, cell))
        assert reply.error, "the cell did not raise"
        return reply.error

    def value(self, expression):
        """The value of an expression whose repr is a literal."""
        reply = self.run(f"print(ascii(({expression})))")
        return ast.literal_eval(reply.stream("stdout"))

    def warm(self):
        """The pids of its warm processes."""
        found = []
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.pid).children():
                with contextlib.suppress(psutil.Error):
                    found += [child.pid] * ("jupyter_gpujobs.warm" in " ".join(child.cmdline()))
        return found

    def interrupt(self):
        self.manager.interrupt_kernel()

    def kill(self):
        psutil.Process(self.pid).kill()

    def close(self):
        """Only the kernel's own process is killed, so whatever it started must notice by itself."""
        self.client.stop_channels()
        if self.manager.has_kernel:
            self.manager.provisioner.process.kill()
            self.manager.provisioner.process.wait()
            self.manager.shutdown_kernel(now=True)
        self._sockets.cleanup()


class Workspace:
    """A working directory, a store and some simulated cards, shared by a test's processes."""

    def __init__(self, folder, driver):
        self.root, self._driver = folder, driver
        self.folder = folder / "work"
        self.folder.mkdir()
        self.store = self.folder / ".gpujobs"
        self._mark = uuid.uuid4().hex
        self._kernels = []
        dropped = ("CUDA_", "GPUJOBS_", "PYTEST_", "OMP_", "MPLBACKEND")
        self.env = {name: text for name, text in os.environ.items() if not name.startswith(dropped)}
        self.env |= {
            "WORKSPACE_MARK": self._mark,
            "IPYTHONDIR": str(folder / "ipython"),
            "KERAS_HOME": str(folder / "keras"),
            "JAX_PLATFORMS": "cpu",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "WANDB_MODE": "offline",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_CACHE_DIR": str(folder / "wandb"),
            "WANDB_CONFIG_DIR": str(folder / "wandb"),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        if driver:
            self.cards("")

    def cards(self, cards, host_pids=False):
        """Give later kernels and scripts these simulated cards. Without this there are none."""
        self.gpus = Simulator(cards, self.root / uuid.uuid4().hex, self._driver, host_pids)
        self.env |= self.gpus.env
        return self.gpus

    def kernel(self, python=sys.executable, prelude=PRELUDE, **env):
        self._kernels.append(Kernel(self.folder, self.env | env, python, prelude))
        return self._kernels[-1]

    def write(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return path

    def python(self, *arguments, check=True, input="", **env):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=self.env | env,
            input=input,
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def start(self, *arguments, **streams):
        """Python, in the background."""
        return subprocess.Popen(
            [sys.executable, *arguments], cwd=self.folder, env=self.env, **streams
        )

    def script(self, code, check=True, **env):
        return self.python(self.write("script.py", code), check=check, **env)

    def processes(self):
        """Everything alive that was started from here, except live kernels and their warm processes."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("WORKSPACE_MARK") == self._mark and alive(process.pid):
                    found.append(process)
        kept = {pid for kernel in self._kernels for pid in (kernel.pid, *kernel.warm())}
        return [each for each in found if each.pid not in kept]

    def close(self):
        for kernel in self._kernels:
            kernel.close()
        with contextlib.suppress(AssertionError):
            until(lambda: not self.processes(), timeout=20)
        left = {}
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                left[process.pid] = " ".join(process.cmdline())[-200:]
                process.kill()
        assert not left, f"processes were left behind: {left}"
