"""Where a job keeps the notices that it finds."""

in_job: dict[str, None] = {}
