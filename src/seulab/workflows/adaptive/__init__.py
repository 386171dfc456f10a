"""Adaptive experiments: run live, saved and loaded, or exported as a decision tree."""
