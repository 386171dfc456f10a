"""Designs and choices: generated, or read from users' files."""
