"""What a job does with files: its own copies of common paths, and the record of what it used."""
