"""seaborn, whose themes are Matplotlib's settings."""

from .library import Library

LIBRARY = Library(setters="set.*")
