"""The engine on a real API server: credentials, watches, writes, the Lease and metrics."""
