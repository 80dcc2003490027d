"""Starting each job in a new interpreter: where nothing forks, and for `preload=False`."""
