"""The kinds that are built into Kubernetes."""
