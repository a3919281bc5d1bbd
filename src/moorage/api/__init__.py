"""Typed Kubernetes objects, the events that the engine receives and the actions that it returns."""
