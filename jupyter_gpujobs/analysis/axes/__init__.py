"""What each axis of a sweep means, as edits to the steps."""
