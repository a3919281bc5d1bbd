"""Every case in which a rule is relaxed. docs/fault-simulation.md has the same table."""

from enum import Enum, unique


@unique
class Exemption(Enum):
    """An exemption covers one object or edit, ends at a stated point, and has a reason."""

    def __init__(self, covers, until, reason):
        self.covers, self.until, self.reason = covers, until, reason

    UNSEEN_OWNER = (
        "An owner that was bound and deleted before the engine heard of the binding",
        "Its single-use reservation is given out once more",
        "No object shows that the reservation was used.",
    )
    UNREPORTED_REPLICAS = (
        "An unwatched member that took too long to report some replicas",
        "The next rest",
        "The hub cannot tell replicas that are late from replicas that will never come.",
    )
    FAILED_MEMBER = (
        "The replicas on a member that was tainted or deleted",
        "The next rest at which it is healthy",
        "The hub may not have seen it recover.",
    )
