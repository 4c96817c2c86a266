"""Whole jobs, from a config to a result. The commands and the Python API both call these."""
