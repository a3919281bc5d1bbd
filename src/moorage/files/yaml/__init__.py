"""Read and write YAML by kubectl's rules."""
