"""Worker processes, random streams and caches."""
