"""Hugging Face's `Accelerator`, whose state is its process's."""

from .library import Library, stays

LIBRARY = Library(outgoing={"accelerate.accelerator.Accelerator": stays})
