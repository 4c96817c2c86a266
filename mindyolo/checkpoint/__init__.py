"""Weight files, run state, and the run folder that holds them."""
