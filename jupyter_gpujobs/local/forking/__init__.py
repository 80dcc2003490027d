"""Starting jobs by forking a process that has imported their libraries. Only Linux can."""
