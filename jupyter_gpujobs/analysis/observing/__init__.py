"""What each statement did when it ran."""
