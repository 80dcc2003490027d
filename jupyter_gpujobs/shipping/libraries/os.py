"""The environment, which the manifest carries, and which `env=` and a job's cards then change."""

from .library import Library

LIBRARY = Library(own=("os.environ",))
