"""Files, text, logging and helper processes."""
