"""What happens to a settled plan when places fail or are drained."""

from moorage.questions.outage.run import suffer

__all__ = ["suffer"]
