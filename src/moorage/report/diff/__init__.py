"""A difference, for a terminal or a pull request."""
