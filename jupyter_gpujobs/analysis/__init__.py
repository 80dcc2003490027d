"""What code reads, binds, changes and calls; the record of what it did; and a job's plan."""
