"""Compile a JAX function of one grid entry to a single vectorised loop; see `grid_map`."""
