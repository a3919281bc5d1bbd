"""A plan as one page that loads nothing from outside."""

from moorage.report.html.rendering import render_page

__all__ = ["render_page"]
