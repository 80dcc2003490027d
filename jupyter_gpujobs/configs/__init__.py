"""What a config means: its dotted keys, its texts, and how a function takes it."""
