"""The logic behind the Snakefile: what to compute, where it is stored, and when it is stale."""
