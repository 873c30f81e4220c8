"""Observations, readers, the detector, model files and scoring."""
