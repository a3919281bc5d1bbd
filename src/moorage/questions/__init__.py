"""Each question runs a simulation and returns plain data."""
