"""A small asynchronous Kubernetes client, which knows nothing about scheduling."""
