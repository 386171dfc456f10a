"""`recover`: parameter recovery, calibration and model recovery by simulation."""
