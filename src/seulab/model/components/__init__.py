"""The model's components: one module each, with a Stan include of the same name."""
