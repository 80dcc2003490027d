"""Text bars in place of a notebook's widget bars. They accept whatever the widgets accept.

Each class is changed in place, since libraries may already have imported or subclassed it.
"""

import functools
import inspect
from typing import Any

from ..analysis.observing.imports import when_imported

_CELL_WIDTH = 10


def install() -> None:
    when_imported("tqdm.notebook", _adapt_tqdm)
    when_imported("fastprogress.fastprogress", _adapt_fastprogress)


def _is_first_time(module: Any) -> bool:
    """Mark the module, since a process that is reused installs its hooks for each job."""
    was_marked, module._gpujobs_adapted = hasattr(module, "_gpujobs_adapted"), True
    return not was_marked


def _adapt_tqdm(module: Any) -> None:
    if not _is_first_time(module):
        return
    cls = module.tqdm_notebook
    make_widget = cls.status_printer
    for name in [name for name in vars(cls) if name[0] != "_" or name == "__iter__"]:
        delattr(cls, name)

    def initialise(self: Any, *arguments: Any, display: bool = True, **options: Any) -> None:
        if not isinstance(options.get("ncols"), int):
            options.pop("ncols", None)  # such as "100%"
        for name in ("colour", "gui"):  # a widget takes any colour of CSS
            options.pop(name, None)
        self.displayed = display
        super(cls, self).__init__(*arguments, **options)

    def show(self: Any, msg: Any = None, pos: Any = None, *_: Any, **__: Any) -> Any:
        return super(cls, self).display(msg, pos)

    cls.__init__, cls.display, cls.disp = initialise, show, show
    # For code that styles or closes the widget. Nothing shows this one.
    cls.container = functools.cached_property(lambda self: make_widget(None, self.total))
    cls.container.__set_name__(cls, "container")


def _adapt_fastprogress(module: Any) -> None:
    if not _is_first_time(module):
        return
    master = module.ConsoleMasterBar
    _take_arguments_of(module.NBProgressBar, module.ConsoleProgressBar)
    _take_arguments_of(module.NBMasterBar, master)
    begin = master.on_iter_begin

    def on_iter_begin(self: Any) -> None:
        begin(self)
        if getattr(self, "hdrs", None) is not None:
            self.write(self.hdrs, table=True)

    def write(self: Any, line: Any, table: bool = False) -> None:
        if table:
            self.lines.append(line)
            line = "  ".join(str(cell).ljust(_CELL_WIDTH) for cell in line).rstrip()
        module.print_and_maybe_save(str(line))

    master.on_iter_begin, master.write = on_iter_begin, write
    master.lines = functools.cached_property(lambda self: [])
    master.lines.__set_name__(master, "lines")


def _take_arguments_of(widget: Any, text: Any) -> None:
    """Have the text bar keep, as attributes, the arguments that only the widget bar has."""
    initialise = text.__init__
    own, theirs = (inspect.signature(each.__init__).parameters for each in (text, widget))
    defaults = {
        name: each.default for name, each in theirs.items() if each.default is not each.empty
    }

    @functools.wraps(initialise)
    def accepting(*arguments: Any, **options: Any) -> None:
        given = dict(zip(theirs, arguments, strict=False)) | options
        initialise(**{k: v for k, v in given.items() if k in own or k not in theirs})
        vars(arguments[0]).update({k: given.get(k, v) for k, v in defaults.items() if k not in own})

    text.__init__ = accepting
