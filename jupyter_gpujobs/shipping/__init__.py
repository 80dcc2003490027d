"""Code and values on their way to a job, and results on their way back."""
