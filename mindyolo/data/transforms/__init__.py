"""The steps of `train_transforms`."""
