"""Answer the offline commands. Each runs a simulation and returns plain data for a report."""
