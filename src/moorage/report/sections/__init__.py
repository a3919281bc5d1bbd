"""Draw the sections of a plan in a terminal. A section with nothing to say draws nothing."""
