"""Importance resampling from a proposal set that many data sets share."""
