"""The `fit` workflow: fit a model to observed choices, and check the fit."""
