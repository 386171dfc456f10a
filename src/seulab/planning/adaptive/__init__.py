"""Adaptive trials: choose each menu from the choices so far, in NumPy."""
