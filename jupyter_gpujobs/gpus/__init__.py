"""The cards: finding them, reading them, placing jobs on them, and leasing them."""
