"""tqdm's bars, whose wrapped stream pickles but does not load."""

from .library import Library, stays

LIBRARY = Library(outgoing={"tqdm.utils.DisableOnWriteError": stays})
