"""Typed Kubernetes objects, and the events and actions that the engine speaks in."""
