"""Devices: which a node reaches, which are taken, and the search for those that claims ask for."""
