"""Distributed YOLO training on MindSpore."""

__version__ = "1.0.0"
