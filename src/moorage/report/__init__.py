"""Show a result to a person."""
