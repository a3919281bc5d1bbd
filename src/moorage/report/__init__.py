"""Draw the answers of `moorage.questions` for a terminal, a pull request or a browser."""
