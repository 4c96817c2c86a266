"""Object detection: an upright box and a class for each object."""
