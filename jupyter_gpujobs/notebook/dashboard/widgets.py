"""Making one dashboard's widgets and changing them, with as few messages as can be."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets

from . import markup
from .renderer import renderer

Action = Callable[[], object]
_HIDDEN = "gj-hidden"


class Widgets:
    def __init__(self, wake: Action) -> None:
        self.actions: deque[Action] = deque()  # clicks, for the render thread to carry out
        self._wake = wake
        self._unopened: list[Any] | None = []
        self._styles: dict[type, Any] = {}
        self._layout = self._create(ipywidgets.Layout)  # shared, since CSS does all the layout

    def open(self) -> None:
        """Tell the browser about the widgets. Until now, changing them sent nothing."""
        unopened, self._unopened = self._unopened or [], None
        for widget in unopened:
            del widget.open
            widget.open()

    def make(self, kind: Any, classes: str, **traits: Any) -> Any:
        if hasattr(kind, "style"):
            style = kind.style.klass
            if style not in self._styles:
                self._styles[style] = self._create(style)
            traits["style"] = self._styles[style]
        return self._create(kind, layout=self._layout, _dom_classes=classes.split(), **traits)

    def html(self, classes: str = "", value: str = "") -> Any:
        return self.make(ipywidgets.HTML, classes, value=value)

    def row(self, classes: str, *children: Any) -> Any:
        return self.make(ipywidgets.HBox, classes, children=children)

    def column(self, classes: str, *children: Any) -> Any:
        return self.make(ipywidgets.VBox, classes, children=children)

    def button(self, label: str, action: Action, classes: str = "", tooltip: str = "") -> Any:
        def clicked(_: object) -> None:
            self.actions.append(action)
            self._wake()

        button = self.make(ipywidgets.Button, classes, description=label, tooltip=tooltip or None)
        button.on_click(clicked)
        return button

    def checkbox(self, label: str, value: bool) -> Any:
        box = self.make(ipywidgets.Checkbox, "", description=label, value=value, indent=False)
        box.observe(lambda _: self._wake(), "value")
        return box

    def menu(self, classes: str, label: str, options: Sequence[str]) -> Any:
        menu = self.make(ipywidgets.Dropdown, classes, description=label, options=tuple(options))
        menu.observe(lambda _: self._wake(), "index")
        return menu

    def set(self, widget: Any, **traits: Any) -> None:
        """Set the traits: in one message if any differs, and in none otherwise."""
        if any(getattr(widget, name) != value for name, value in traits.items()):
            if self._unopened is None:
                renderer.wait_for_budget()
            with widget.hold_sync():
                for name, value in traits.items():
                    setattr(widget, name, value)

    def set_class(self, widget: Any, name: str, present: bool, **traits: Any) -> None:
        """Add or remove a CSS class, in the same message as `traits`."""
        others = tuple(each for each in widget._dom_classes if each != name)
        if present != (name in widget._dom_classes):
            traits["_dom_classes"] = (*others, name) if present else others
        self.set(widget, **traits)

    def show(self, widget: Any, visible: object, **traits: Any) -> None:
        self.set_class(widget, _HIDDEN, not visible, **traits)

    def fill(self, widget: Any, value: str) -> None:
        """Set an HTML widget, which takes no room while it is empty."""
        self.show(widget, value, value=value)

    def set_options(self, menu: Any, labels: Sequence[str]) -> None:
        """Set a menu's labels. Only ever add to them, so that the user's choice keeps its place."""
        if menu.options != tuple(labels):
            self.set(menu, options=tuple(labels), index=menu.index or 0)

    def _create(self, kind: Any, **traits: Any) -> Any:
        if self._unopened is None:
            renderer.wait_for_budget()
            return kind(**traits)
        widget = kind.__new__(kind, **traits)
        widget.open = lambda: None  # a widget's constructor would open its comm
        widget.__init__(**traits)
        self._unopened.append(widget)
        return widget


class Confirmation:
    """A strip that asks before something is cancelled, and says exactly what."""

    def __init__(self, widgets: Widgets) -> None:
        self._widgets = widgets
        self._action: Action | None = None
        self._text = widgets.html("gj-grow")
        yes = widgets.button("Yes, cancel", self._confirm, "gj-danger")
        no = widgets.button("Keep running", self.withdraw)
        self.widget = widgets.row(f"gj-question {_HIDDEN}", self._text, yes, no)

    def ask(self, question: str, action: Action) -> None:
        self._action = action
        self._widgets.set(self._text, value=markup.text(question, 300))
        self._widgets.show(self.widget, True)

    def withdraw(self) -> None:
        self._action = None
        self._widgets.show(self.widget, False)

    def _confirm(self) -> None:
        action, self._action = self._action, None
        if action:
            action()
        self.withdraw()


class Blocks:
    """Content that grows at its end.

    Setting an HTML widget replaces its nodes, and with them any selection. So each addition is a
    widget of its own, from a bounded pool, and what is on the page is left alone for as long as
    the pool and `room` (in characters) last.
    """

    def __init__(self, widgets: Widgets, classes: str, count: int, room: int) -> None:
        self._widgets, self._count, self._room = widgets, count, room
        self._pool: list[Any] = []
        self._shown: list[str] = []
        self._merged = 0
        self.widget = widgets.column(classes)

    def __bool__(self) -> bool:
        return bool(self._shown)

    def clear(self) -> None:
        self._shown, self._merged = [], 0
        self._widgets.set(self.widget, children=())

    def append(self, content: str, if_dropped: str) -> None:
        shown = self._shown
        if sum(map(len, shown)) + len(content) > self._room:
            while shown and sum(map(len, shown)) + len(content) > self._room // 4:
                del shown[0]
            shown[:], self._merged = [if_dropped + "".join(shown)], 1
        elif len(shown) == self._count:
            keep = self._merged if self._merged < self._count // 4 else 0
            shown[keep:], self._merged = ["".join(shown[keep:])], keep + 1
        shown.append(content)
        for position, value in enumerate(shown):
            if position == len(self._pool):
                self._pool.append(self._widgets.html(value=value))
            self._widgets.set(self._pool[position], value=value)
        self._widgets.set(self.widget, children=tuple(self._pool[: len(shown)]))
