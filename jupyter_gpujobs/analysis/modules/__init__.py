"""Finding what has changed inside modules since they were imported, and which statement did it."""
