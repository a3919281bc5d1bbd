"""Events in, actions out. The engine does no I/O and reads no clock."""

from moorage.engine.engine import Counts, Engine, View
from moorage.engine.settings import Settings

__all__ = ["Counts", "Engine", "Settings", "View"]
