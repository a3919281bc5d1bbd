"""What all Kubernetes objects share: identity, quantities, selectors and times."""
