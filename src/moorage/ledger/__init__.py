"""What is where, and what is in flight. Decisions read nothing else."""
