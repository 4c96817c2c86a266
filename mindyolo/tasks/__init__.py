"""What differs between detection and other tasks. Each task is a package; `base` is the interface."""
