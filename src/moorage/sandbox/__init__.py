"""A real Kubernetes control plane on loopback, with stand-ins for the machines."""
