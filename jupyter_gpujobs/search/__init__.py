"""Choosing which configs to run, and which to stop early. Optuna's samplers and pruners decide."""
