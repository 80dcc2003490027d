"""A real JupyterLab on loopback, in a workspace, with Chromium looking at it."""

import contextlib
import json
import re
import secrets
import shutil
import subprocess
import sys
import textwrap

import nbformat
from harness import PRELUDE, until
from playwright.sync_api import expect, sync_playwright

QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "statusbar-extension/plugin": {"visible": False},
    "cell-toolbar-extension/plugin": {"showToolbar": False},
}
LOCAL = re.compile(r"(blob|data|file):|http://127\.0\.0\.1:")
expect.set_options(timeout=60_000)


def button(inside, label):
    return inside.get_by_role("button", name=label, exact=True)


def turn_to(board, tab):
    board.get_by_role("tab", name=tab, exact=True).click()


def drawn(board):
    """By job, the points of its line, as a reader would take them off the chart's axes."""
    script = """chart => {
        const axis = (name) => {
            const ticks = [...chart.querySelectorAll(`.gj-${name}-tick:has(line)`)].map((tick) =>
                [+tick.firstChild.getAttribute(`${name}1`), +tick.textContent]);
            const [[p0, v0], [p1, v1]] = [ticks[0], ticks.at(-1)];
            return (pixel) => v0 + (pixel - p0) * (v1 - v0) / (p1 - p0);
        };
        const [x, y] = [axis("x"), axis("y")];
        return [...chart.querySelectorAll(".gj-series")].map((series) => [
            +series.dataset.job,
            [...series.querySelector(".gj-line").getAttribute("d").matchAll(/([-\\d.]+),([-\\d.]+)/g)]
                .map(([, across, down]) => [x(+across), y(+down)]),
        ]);
    }"""
    board.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return dict(board.locator(".gj-chart").evaluate(script))


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path

    def cell(self, number):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(number)

    def command(self, name, **arguments):
        script = "([name, args]) => { jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            " === 'idle'"
        )

    def rewrite(self, number, source):
        script = (
            "([n, s]) => jupyterapp.shell.currentWidget.model.cells.get(n).sharedModel.setSource(s)"
        )
        self.page.evaluate(script, [number, source])

    def start(self, number):
        script = "n => { jupyterapp.shell.currentWidget.content.activeCellIndex = n }"
        self.page.evaluate(script, number)
        self.command("notebook:run-cell")

    def run(self, number):
        self.start(number)
        expect(self.cell(number).locator(".jp-InputPrompt")).to_contain_text(re.compile(r"\d"))
        return self.cell(number)

    def use_dark_theme(self):
        self.page.emulate_media(color_scheme="dark")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def save(self):
        before = self.path.stat().st_mtime_ns
        self.command("docmanager:save")
        until(lambda: self.path.stat().st_mtime_ns != before and _whole(self.path))
        return nbformat.read(self.path, as_version=4)


def _whole(path):
    with contextlib.suppress(ValueError, OSError):
        return json.loads(path.read_text())


@contextlib.contextmanager
def browser_page(width=1100, height=1500, scale=1):
    """A page on which any script error, or any request beyond this machine, fails the test."""
    chromium, problems = shutil.which("chromium"), []
    assert chromium, "These tests need Chromium on PATH: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(
            viewport={"width": width, "height": height}, device_scale_factor=scale
        )
        page.set_default_timeout(90_000)
        page.on(
            "pageerror",
            lambda e: re.search("blob:|file:", e.stack or "") and problems.append(e.stack),
        )
        page.on("request", lambda r: LOCAL.match(r.url) or problems.append(r.url))
        try:
            yield page
        finally:
            browser.close()
            assert not problems


@contextlib.contextmanager
def open_notebook(workspace, cells, app="jupyterlab", disabled=(), python=sys.executable, **size):
    """Cell 0 is the harness's prelude, and has been run. `cells` follow it."""
    path = workspace.folder / "sweep.ipynb"
    sources = [textwrap.dedent(source).strip() for source in (PRELUDE, *cells)]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, path)
    server = _server(workspace, app, disabled, python)
    with server as (address, token), browser_page(**size) as page:
        page.goto(
            f"{address}{'doc/tree' if app == 'jupyterlab' else 'notebooks'}/{path.name}?token={token}"
        )
        opened = Notebook(page, path)
        opened.wait_for_kernel()
        page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
        opened.run(0)
        yield opened


@contextlib.contextmanager
def _server(workspace, app, disabled, python):
    home, token = workspace.root / "jupyter", secrets.token_hex(16)
    for plugin, values in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    (home / "config" / "labconfig").mkdir(parents=True)
    switches = {"disabledExtensions": dict.fromkeys(disabled, True)}
    (home / "config" / "labconfig" / "page_config.json").write_text(json.dumps(switches))
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
    }
    env = workspace.env | {name: str(home / folder) for name, folder in folders.items()}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    ]
    with open(home / "log", "w") as log:
        server = subprocess.Popen(
            [python, "-m", app, *options],
            cwd=workspace.folder,
            env=env | {"JUPYTER_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )

    def announcement():
        assert server.poll() is None, (home / "log").read_text()
        return _whole(home / "runtime" / f"jpserver-{server.pid}.json")

    try:
        yield f"http://127.0.0.1:{until(announcement)['port']}/", token
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()
