"""The notebook's functions and classes: their source, and making them again in a job."""
