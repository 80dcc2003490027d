"""MLflow's runs, which each job starts for itself."""

from .library import Library

LIBRARY = Library(
    own=tuple(f"mlflow.tracking.fluent._{name}_run" for name in ("active", "last_active"))
)
