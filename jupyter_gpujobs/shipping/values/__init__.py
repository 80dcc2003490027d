"""Pickling values, on their way to a job and back."""
