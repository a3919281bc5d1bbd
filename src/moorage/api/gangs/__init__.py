"""Gangs, as Kubernetes, scheduler-plugins, Koordinator and Volcano declare them."""
