"""The model: its priors, its presets and its density."""
