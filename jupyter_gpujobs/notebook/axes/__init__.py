"""Making an axis take effect where the author put its value, or saying why it cannot."""
