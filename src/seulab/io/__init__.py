"""Stored formats: atomic writes, manifests, schemas and checkpoints."""
