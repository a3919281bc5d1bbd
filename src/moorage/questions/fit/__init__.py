"""How many more replicas fit, found by asking for them."""

from moorage.questions.fit.counting import fit

__all__ = ["fit"]
