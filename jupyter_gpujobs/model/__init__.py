"""What the folder of a sweep means. Sweep, the dashboard and the command all read through this."""
