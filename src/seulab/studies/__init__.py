"""Studies: simulate and fit, then summarise."""
