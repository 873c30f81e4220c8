"""Scenarios and the simulator. Its signals go to files and pipes only."""
