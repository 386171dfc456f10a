"""The general-purpose samplers that engines.py compares seulab with."""
