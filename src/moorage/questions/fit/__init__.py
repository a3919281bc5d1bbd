"""Count how many more replicas fit, by planning with them."""

from moorage.questions.fit.search import fit

__all__ = ["fit"]
