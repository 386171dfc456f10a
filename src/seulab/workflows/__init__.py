"""What the commands do, from settings to a stored result."""
