"""Random notebooks with untidy histories, and what a plain interpreter makes of their edited text."""

import json
import random
import re
from dataclasses import dataclass

PRELUDE = """\
import heapq, random, threading
from dataclasses import dataclass
import numpy as np
class Box:
    scale = 1
    def __init__(self, items): self.items, self.n = items, i1
    def grow(self, by): self.items.append(by * self.scale)
    def total(self): return sum(self.items) + self.n + i0
def bump(items, by):
    if by % 2: items[0] += by
def pick(items, by):
    if by % 2: return items
    return [by]
def inner(): l1.append(1); return 1
def outer(by): return inner() if by % 2 else 0
def f0(): return 0
def f1(): return 1
"""
# Mostly one to a statement, since a value that is made again with another hides a wrong copy of it.
VALUES = """\
i0, i1, i2 = 1, 2, 3
l0 = [1]
l1 = [2, 3]
l2 = list(range(500))
d0, d1 = {"p": [4], "n": 5}, {"p": [6], "n": 7}
o0 = Box([8])
x0 = np.ones(3)
x1 = np.ones(40_000)
rng = random.Random(5)
"""
# For each way to give the swept value: the axis, the line that has it, and an expression for it.
AXES = [
    ("a", "a = @", "a"),
    ("a", "a, other = @, 0", "a"),
    ('cfg["a"]', 'cfg = {"a": @, "b": 3}', 'cfg["a"]'),
    ("a", 'cfg = {"a": @, "b": 3}', 'cfg["a"]'),
    ("C.a", "class C:\n    a = @\n    twice = a * 2", "C.twice"),
    ("a", "class C:\n    a = @\n    b = 3\ncfg = C()", "cfg.a"),
    ("B.a", "class B:\n    a = @\nclass C(B):\n    b = 3\ncfg = C", "cfg.a"),
    ("a", "@dataclass\nclass B:\n    a: int = @\n@dataclass\nclass C(B): pass\ncfg = C()", "cfg.a"),
    ("a", "a = @\ncfg = {2: dict(b=1), 5: d0 | dict(b=2)}[a]", 'cfg["b"]'),
    ("a", "def get(a=@): return a", "get()"),
    ("a", "def get(a): return a\ngot = get(@)", "got"),
]
NUMBERS = [
    *("<i>", "<i>", *["<a>"] * 5, "<k>", "<k>", "len(<l>)", "<l>[0]", "sum(<l>)", '<d>["n"]'),
    *("<f>()", "o0.total()", "o0.n", "int(<x>[0])", "random.randrange(100)", "rng.randrange(100)"),
    "int(np.random.randint(100))",
]
STATEMENTS = [
    *("<i> = <n>", "<i> = <n> + <n>", "<i> += <n>", "<i>, <i> = <n>, <n>"),
    *("<l> = <l>", "<l> = [<n>, <n>]", "<l> = list(<l>)", "<l> += [<n>]", '<l> = <d>["p"]'),
    *("<l>.append(<n>)", "<l>[0] = <n>", "<l>.sort()", "<l>.reverse()", "bump(<l>, <n>)"),
    *("<l> = <l> if <n> % 2 else <l>", "random.shuffle(<l>)", "<l> = o0.items"),
    *('<d> = {"p": <l>, "n": <n>}', '<d>["n"] = <n>', '<d>["p"] = <l>', "<d> = <d>"),
    *('<d>["p"].append(<n>)', "<d>.update(n=<n>)"),
    *("o0 = Box(<l>)", "o0.grow(<n>)", "o0.n = <n>", "Box.scale = <n> % 5"),
    *("<x> = <x>", "<x> = <x> + <n>", "<x> += <n>", "<x>[0] = <n>", "<x> = <x>[:2]"),
    "np.add(<x>, <n>, out=<same>)",
    *("def <f>(): return <i> + len(<l>)", "def <f>(by=<n>): return by", "<f> = lambda: <i>"),
    "def change():\n    global i2\n    i2 += <n>\n    <l>.append(1)\nchange()",
    *("if <n> % 2:\n    <s>", "if <n> % 2:\n    <s>\nelse:\n    <s>"),
    *("for _ in range(2):\n    <s>", "for _ in range(2):\n    <x> = <same> + <n>") * 2,
    *("if <k> % 2:\n    <s>", "def act():\n    global <names>\n    <s>\nact()") * 2,
    "try:\n    <s>\n    1 / (<n> % 2)\n    <s>\nexcept ZeroDivisionError: pass",
    *("for _ in range(<n> % 3):\n    <s>", "for each in (<l>, <l>):\n    each.append(<n>)"),
    *("<l> = pick(<l>, <n>)", "<i> = outer(<n>)", "<i> = sum(rng.choices([1, 2], k=<n> % 2))"),
    "<i> = heapq.heappushpop(<l>, 999) if <n> % 2 else 0",
    "popped = [heapq.heappushpop(<l>, 999) for _ in range(<n> % 2)]",
    *("random.seed(int(<n>))", "np.random.seed(<n> % 99)", "rng = random.Random(<n>)"),
    *("print(<n>)", "%time <i> = <n>", "<d> = dict(<d>, lock=threading.Lock())"),
]
SHOWN = [
    "<i>",
    "<l>[:3]",
    "sum(<l>)",
    '<d>["p"][-3:]',
    "<n>",
    "<n>",
    "<l> is <l>",
    "float(<x>.sum())",
]
POOLS = {
    "i": ["i0", "i1", "i2"],
    "l": ["l0", "l1", "l2"],
    "d": ["d0", "d1"],
    "x": ["x0", "x1"],
    "f": ["f0", "f1"],
    "k": ["0", "1", "2", "7"],
}


@dataclass
class Notebook:
    history: list[tuple[str, str]]  # each run's cell id and text
    deleted: list[str]
    line: str  # after %%gpu_sweep
    body: str
    edited: list[str]  # for each swept value, the text that Run All would run

    def __str__(self):
        runs = [*self.history, ("body", f"%%gpu_sweep {self.line}\n{self.body}")]
        return "\n---\n".join(f"#id {key}\n{text}" for key, text in runs)


def _with(setting, value):
    return re.sub(r"@(?!\w)", str(value), setting)


def generate(seed):
    draw = random.Random(seed)
    axis, setting, use = draw.choice(AXES)

    def fill(text, depth=0):
        while "<" in text:
            before, _, rest = text.partition("<")
            kind, _, after = rest.partition(">")
            if kind == "s":
                simple = [s for s in STATEMENTS if "\n" not in s and s[:3] not in ("def", "%ti")]
                word = draw.choice(simple)
            elif kind == "same":
                word = (
                    re.findall(r"x\d", before)[-1]
                    if "np.add(" not in before
                    else before.rpartition("np.add(")[2][:2]
                )
            elif kind == "names":
                word = ", ".join(["o0", "rng", "popped", *(n for k in "ildxf" for n in POOLS[k])])
            else:
                word = use if kind == "a" else draw.choice(POOLS.get(kind, NUMBERS))
            text = before + word + after
        return text

    def cell():
        text = "\n".join(fill(draw.choice(STATEMENTS)) for _ in range(draw.randint(1, 3)))
        return draw.choice([""] * 8 + ["%%time\n", "%%gpu_setup\n"]) + text

    cells = {"top": PRELUDE + "random.seed(1)\nnp.random.seed(1)", "values": VALUES}
    cells["axis"] = _with(setting, 2)
    cells |= {f"c{number}": cell() for number in range(draw.randint(1, 5))}
    work = [fill(draw.choice(STATEMENTS)) for _ in range(draw.randint(0, 2))]
    shown = [fill(draw.choice(SHOWN)) for _ in range(draw.randint(1, 4))]
    touched = sorted({*re.findall(r"\b[ilx]\d\b", "\n".join(list(cells.values())[3:]))})
    shown += [f"float(np.sum({name}))" for name in touched if draw.random() < 0.5]
    body = "\n".join([*work, f"[{', '.join(shown)}, {use} + 0]"])
    history, deleted = list(cells.items()), []
    for number in range(draw.randint(0, 3)):
        key, event = draw.choice(list(cells)[2:]), draw.random()
        if event < 0.35:
            history.append(("body", body))
        elif event < 0.6:
            history.append((key, cells[key]))
        elif event < 0.8 and key != "axis":
            cells[key] = cell()
            history.append((key, cells[key]))
        elif event < 0.9:
            history.append((f"raised{number}", f"{fill(draw.choice(STATEMENTS))}\n1 / 0"))
        else:
            history.append((f"gone{number}", fill(draw.choice(STATEMENTS))))
            deleted.append(f"gone{number}")
    edited = []
    for value in (2, 5):
        texts = [*(cells | {"axis": _with(setting, value)}).values(), *work]
        text = "\n".join([*texts, f"result = {body.splitlines()[-1]}"])
        edited.append(
            text.replace("%%time\n", "").replace("%time ", "").replace("%%gpu_setup\n", "")
        )
    return Notebook(history, deleted, f"{axis}=[2, 5]", body, edited)


RUN_ALL = """
import contextlib, io, json, sys
results = []
for text in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()):
        exec(text, names := {"__name__": "__main__"})
    results.append(names["result"])
print(json.dumps(results))
"""


def run_all(workspace, notebooks):
    """For each notebook, what each of its edited texts gives."""
    texts = json.dumps([text for each in notebooks for text in each.edited])
    results = json.loads(workspace.python("-c", RUN_ALL, input=texts).stdout)
    return [results[at : at + 2] for at in range(0, len(results), 2)]


def sweep(kernel, notebook, flags=""):
    """Play a notebook's history, and give the results of its sweep, or else the error."""
    kernel.run("%reset -f")
    for key, text in notebook.history:
        reply = kernel.finish(kernel.start(text, cell=key))
        assert not reply.error or key.startswith("raised"), f"{reply.error}\n{notebook}"
    text = f"%%gpu_sweep {notebook.line} {flags}\n{notebook.body}"
    reply = kernel.finish(kernel.start(text, cell="body", deleted=notebook.deleted))
    if "but it first ran before that" in (reply.error or ""):  # as a cell that was inserted would
        for key, cell in dict(notebook.history).items():
            if key != "body" and not key.startswith(("raised", "gone")):
                assert not kernel.finish(kernel.start(cell, cell=key)).error
        reply = kernel.finish(kernel.start(text, cell="body"))
    if not reply.error:
        reply = kernel.finish(kernel.start("print(__import__('json').dumps(sweep.results()))"))
    return reply.error or json.loads(reply.stream("stdout"))
