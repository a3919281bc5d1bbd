"""The record of what is on each node and which writes are in flight, which decisions read."""
