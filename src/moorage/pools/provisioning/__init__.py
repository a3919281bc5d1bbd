"""The choice of nodes to launch for pods that fit nowhere."""
