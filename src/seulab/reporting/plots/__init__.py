"""Plots. Each function takes tables and returns a figure."""
