"""The simulation study of the predictive checks' power and false-positive rates."""
