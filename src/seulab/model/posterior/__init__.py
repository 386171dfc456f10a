"""The model as the samplers see it."""
