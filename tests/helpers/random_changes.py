"""Random changes to a module and to objects, each made by a random route."""

import random

MODULE = """
import argparse, collections, contextvars, dataclasses, enum, functools, sys, threading
LEVEL, NAME, EMPTY, _PRIVATE, _OFF = 1, "a", None, 2, False
TABLE, NESTED, ITEMS, MEMBERS, MEMORY_TYPES = {"a": 1}, {"a": [{"b": 1}]}, [1], {1}, {}
ARGS, QUEUE, DATA, LONG = argparse.Namespace(lr=1), collections.deque([1]), bytearray(3), [0] * 5000
PER_THREAD, VARIABLE = threading.local(), contextvars.ContextVar("v", default=0)
class Options:
    rate = 1
    class Inner:
        depth = 1
@dataclasses.dataclass(slots=True)
class Slotted:
    x: int = 1
class Store:
    _instance = None
    def __init__(self): self.found = {}
    @classmethod
    def get(cls):
        cls._instance = cls._instance or cls()
        return cls._instance
SLOTTED = Slotted()
class Split(enum.Enum):
    TRAIN = 1
INDEX, ORDER = collections.defaultdict(list, {n: [] for n in range(1500)}), dict(a=1, b=2, c=3)
PARTIAL = functools.partial(dict, scale=1)
class Box:
    def __init__(self): self.all = []
    def put(self, item): self.all.append(item)
put_away = Box().put
def _closure():
    value = 1
    def put(new):
        nonlocal value
        value = new
    return put, lambda: value
put_inside, get_inside = _closure()
def scaled(by=1, *, shift=0): return by, shift
def call(function): return function()
def assign(text):
    exec(text, {"m": sys.modules[__name__]})
    return [text]
def register(function):
    MEMORY_TYPES[function.__name__] = function
    return function
def state():
    return (
        LEVEL, NAME, EMPTY, _PRIVATE, _OFF, globals().get("NEW"), TABLE, NESTED, ITEMS, sorted(MEMBERS),
        {name: function() for name, function in MEMORY_TYPES.items()}, vars(ARGS), list(QUEUE),
        bytes(DATA), LONG[-1], vars(PER_THREAD), VARIABLE.get(), Options.rate, Options.Inner.depth,
        SLOTTED.x, Store._instance and Store._instance.found, get_inside(), scaled(),
        getattr(Split.TRAIN, "share", 0), INDEX[5], ORDER, PARTIAL(), put_away.__self__.all,
    )
"""
CHANGES = [
    *("m.LEVEL = ?", "m.LEVEL += ?", "m.NAME = '?'", "m.EMPTY = [?]", "m._PRIVATE = ?"),
    *("m._OFF = True", "m.NEW = ?", "setattr(m, 'LEVEL', ?)", "vars(m).update(NAME=?)"),
    *(
        "m.TABLE['k?'] = ?",
        "m.TABLE.pop('a', 0)",
        "m.TABLE = {'b': ?}",
        "m.NESTED['a'][0]['b'] = ?",
    ),
    *("m.ITEMS.append(?)", "m.ITEMS.insert(0, ?)", "m.ITEMS.reverse()", "m.MEMBERS.add(?)"),
    *("m.MEMBERS.discard(1)", "m.ARGS.lr = ?", "m.ARGS.wd = ?", "m.QUEUE.appendleft(?)"),
    *("m.DATA[2] = ?", "m.LONG[-1] = ?", "m.PER_THREAD.mode = ?", "m.VARIABLE.set(?)"),
    *("m.Options.rate = ?", "m.Options.Inner.depth = ?", "m.SLOTTED.x = ?", "m.put_inside(?)"),
    *("m.Store.get().found['k?'] = ?", "m.scaled.__defaults__ = (?,)"),
    *("m.scaled.__kwdefaults__['shift'] = ?", "m.register(lambda: ?)"),
]
CHANGES += [
    *("m.Split.TRAIN.share = ?", "m.INDEX[5].append(?)", "m.ORDER['a'] = m.ORDER.pop('a')"),
    *("m.PARTIAL.keywords['scale'] = ?", "m.put_away(?)", "m.TABLE[1700000000000] = ?"),
    "m.MEMBERS.update(range(?, 1200))",
]
ROUTES = [
    "m = KIT\nCHANGE",
    "for m in (KIT,):\n    CHANGE",
    "def tune(m):\n    CHANGE\ntune(KIT)",
    "def make(m):\n    CHANGE\n    return [1]\nmade = make(KIT)",
    "def tune():\n    import KIT as m\n    CHANGE\nKIT.call(tune)",
    "KIT.assign(TEXT);",
    "said = KIT.assign(TEXT)",
    "exec(TEXT, {'m': sys.modules['KIT']})",
    "import threading\nthread = threading.Thread(target=KIT.assign, args=[TEXT])\n"
    "thread.start(); thread.join(); del thread",
]
# Each class pickles only a part of its objects.
PARTIAL = [
    "class C:\n    def __getstate__(self): return {'a': self.a}",
    "class C:\n    def __getstate__(self): return vars(self) | {'b': None}",
    "class C:\n    def __getstate__(self): return [self.a]\n"
    "    def __setstate__(self, state): self.a, self.b = state[0], 0",
    "class C:\n    def __init__(self, a=0): self.a = a\n    def __reduce__(self): return C, (self.a,)",
    "class B:\n    def __reduce__(self): return B, (), vars(self)\nclass C(B): pass",
    "class C:\n    def __reduce__(self): return dict, (vars(self),)",
    "class C:\n    __slots__ = 'a', '__dict__'\n    def __getstate__(self): return vars(self)",
    "class C(dict):\n    def __reduce__(self): return dict, ()",
    "import collections\nclass C(collections.Counter): pass",
    "import collections\nclass C(collections.defaultdict): pass",
    "import numpy\nclass C(numpy.ndarray):\n    def __new__(cls): return numpy.zeros(1).view(cls)",
]
VALUES = ["7", "'7'", "[7]", "{'k': (7,)}", "shared", "None"]


def generate(seed, kit):
    """Cells that change the module `kit` and make an object, and then define `work`."""
    choose = random.Random(seed)
    cells = [f"import sys, {kit}"]
    for _ in range(choose.randint(4, 10)):
        change = choose.choice(CHANGES).replace("?", str(choose.randint(2, 99)))
        route = choose.choice(ROUTES).replace("KIT", kit)
        cells.append(route.replace("CHANGE", change).replace("TEXT", repr(change)))
    lines = [f"thing.{name} = {choose.choice(VALUES)}" for name in ("a", "b", "_c")]
    cells.append("\n".join([choose.choice(PARTIAL), "thing, shared = C(), [0]", *lines]))
    return [
        *cells,
        "def work():\n    held = sorted((k, v, v is shared) for k, v in vars(thing).items())\n"
        f"    return repr(({kit}.state(), type(thing).__name__, thing.a, held))",
    ]
