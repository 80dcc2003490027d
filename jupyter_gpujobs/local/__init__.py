"""Running attempts on this host: templates, keepers and their environment."""
