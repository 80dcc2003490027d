"""What runs in the user's process: launching, and the handles on a sweep."""
