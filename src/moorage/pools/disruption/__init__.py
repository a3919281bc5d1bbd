"""The choice of nodes to remove, and their draining."""
