"""Adaptive trials against fixed lists, on simulated subjects."""
