"""Karmada's kinds. Only code that deals with a fleet imports them."""
