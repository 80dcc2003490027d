"""The magic and the dashboard. Importing this only tells a `Sweep` where to find them."""

from importlib import import_module

from ..client.sweep import Sweep

Sweep._make_widget = lambda sweep: import_module(".showing", __name__).widget_of(sweep)
Sweep._show = lambda sweep: import_module(".showing", __name__).show(sweep)
