"""What a job runs again, so that it has what Run All would give it."""
