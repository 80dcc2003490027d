"""Starting, watching and stopping one attempt of a job."""
