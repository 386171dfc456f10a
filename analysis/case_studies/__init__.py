"""Fit the case studies to third-party data, of which only summaries are stored."""
