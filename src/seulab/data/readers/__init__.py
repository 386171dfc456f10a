"""Readers of choice tables."""
