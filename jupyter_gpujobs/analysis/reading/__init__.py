"""What code reads, binds, changes and calls, from its text."""
