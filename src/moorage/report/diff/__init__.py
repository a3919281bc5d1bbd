"""Draw the result of `moorage diff` for a terminal or a pull request."""
