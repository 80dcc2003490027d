"""A W&B run, whose copy would report to the kernel's."""

from .library import Library, stays

LIBRARY = Library(outgoing={"wandb.sdk.wandb_run.Run": stays})
