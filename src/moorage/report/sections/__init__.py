"""The parts of a plan in a terminal. One with nothing to say draws nothing."""
