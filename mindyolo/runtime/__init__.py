"""Devices, launchers, communication, precision, and the MindSpore calls that differ between versions."""
