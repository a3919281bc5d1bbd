"""Events in, actions out. The engine does no I/O and reads no clock."""

from moorage.engine.engine import Counts, Engine, Settings
from moorage.placement.select import ScoringStrategy

__all__ = ["Counts", "Engine", "ScoringStrategy", "Settings"]
