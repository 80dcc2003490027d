"""What every notice of something left behind says, and where a job keeps those that it finds."""

in_job: dict[str, None] = {}


def remedy(cell: str = "") -> str:
    """The next step, for what a cell did and a job does not get."""
    return f"Put %%gpu_setup at the top of {cell or 'the cell that does it'}, so that each job runs it."
