"""Samplers, and the convergence rule and retries that they share."""
