"""Checks of GNSS against the vehicle's other sensors."""
