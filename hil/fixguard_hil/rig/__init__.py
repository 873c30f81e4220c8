"""Runs suites of attacks through a device under test, with or without an autopilot."""
