"""Recovery, calibration, predictive checks, identifiability and prior sensitivity."""
