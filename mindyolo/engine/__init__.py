"""The train step, the loop around it, and evaluation."""
