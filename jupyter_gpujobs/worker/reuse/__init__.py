"""Running job after job in one process: what is kept for the next, and what is put back."""
