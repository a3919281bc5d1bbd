"""Runs the engine against a real API server: watches, writes, leader election and metrics."""
