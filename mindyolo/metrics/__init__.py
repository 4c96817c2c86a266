"""Post-processing and scoring, on the host."""
