"""Giving a job the modules that the notebook has: their files, their order and their state."""
