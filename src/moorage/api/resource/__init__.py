"""Dynamic resource allocation: the kinds of `resource.k8s.io`."""
