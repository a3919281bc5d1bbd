"""What happens to a settled plan when places fail or are drained."""

from moorage.questions.outage.course import suffer

__all__ = ["suffer"]
