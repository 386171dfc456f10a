"""The simulation study of the page "Are the defaults safe?"."""
