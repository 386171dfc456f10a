"""Plan a study before running it: how many choices, and which ones."""
