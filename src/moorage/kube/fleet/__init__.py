"""The scheduler of a Karmada control plane. This is imported only with `--fleet`."""
