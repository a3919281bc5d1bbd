"""How many more replicas fit, found by asking for them."""

from moorage.questions.fit.search import fit

__all__ = ["fit"]
