"""Finds the splits, images and label files of a dataset."""
