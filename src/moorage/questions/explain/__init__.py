"""Explain why something is on its node or is pending, and what would place it."""

from moorage.questions.explain.subjects import explain

__all__ = ["explain"]
