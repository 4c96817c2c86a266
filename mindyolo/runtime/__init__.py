"""Devices, their toolkits, compilation, and the MindSpore calls that differ between devices or versions."""
