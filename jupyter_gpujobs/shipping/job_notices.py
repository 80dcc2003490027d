"""Where a job keeps the notices that it finds."""

found: dict[str, None] = {}
