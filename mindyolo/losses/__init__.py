"""Losses. Each is fixed-shape, float32, and finite with no boxes."""
