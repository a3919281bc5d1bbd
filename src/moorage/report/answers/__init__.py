"""Draw the answers of `explain` and `fit`, for a terminal or a pipe."""

from moorage.report.answers.explain import draw_explanation
from moorage.report.answers.fit import draw_fit

__all__ = ["draw_explanation", "draw_fit"]
