"""Datasets, augmentation and the loader. Nothing here imports MindSpore, so workers start fast."""
