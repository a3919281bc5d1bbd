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
        "The hub is at rest",
        "The hub cannot tell replicas that are late from replicas that will never come.",
    )
    FAILED_MEMBER = (
        "The replicas on a member that was tainted or deleted",
        "The hub is at rest, and the member healthy",
        "The hub may not have seen it recover.",
    )
    UNSEEN_CLAIM = (
        "A claim of Karpenter's, by its size",
        "Writes are decided after the engine has seen it",
        "Karpenter launches on limits that it read earlier, and the watch lags.",
    )
    UNSEEN_EDIT = (
        "A user's edit of a quota or a cohort, by what it changed",
        "Writes are decided after the engine has seen it",
        "A write is guarded by the version of its own object alone.",
    )
    UNSEEN_BINDING = (
        "A pod that another scheduler has bound, by its size",
        "Writes are decided after the engine has seen it",
        "Two schedulers can give out the same room.",
    )
    UNSEEN_DELETION = (
        "An owner or a placeholder that has gone, by its size",
        "A placeholder is decided after the engine has seen that",
        "A pod can go without warning, and the next placeholder takes two writes.",
    )
    DUPLICATE_CLAIM = (
        "A claim made by a second copy of a request, after the first had gone",
        "The engine has seen it, and has had 25 seconds to react",
        "Only its name guards a create, and a request cannot be called back.",
    )
    BEING_REPLACED = (
        "A node that is being drained onto a replacement, by its size",
        "The drain ends",
        "The replacement must be up before the pods are evicted.",
    )
    ROOM_TAKEN = (
        "A claim in flight whose room a pod of higher priority may have taken, or any pod if the "
        "claim is for another scheduler's, or is a duplicate whose pod had been given another",
        "Its node is ready, or all that waits for it fits",
        "The displaced pod does need another node.",
    )
    QUOTA_CUT = (
        "A cut in a quota or the deletion of a cohort, by what it took from claims made before, "
        "or made by Karpenter before a deleted cohort's limits were handed back",
        "Those claims go, or the cohort is at rest within its limits",
        "A cut removes no node.",
    )
    LOST_RACE = (
        "An unseen claim that overdrew a cohort, by its size, if every loan is protected or old",
        "It goes, or the cohort is at rest within its limits",
        "A loan is withdrawn only in its first minutes, and never against a budget or reservation.",
    )
    KEPT_BY_KARPENTER = (
        "A node whose disruption Karpenter called off, by its size, in a pool that has no cohort",
        "It goes",
        "Karpenter did not count it against the limit meanwhile, and would not without Moorage.",
    )
    PROTECTED_REPLACEMENT = (
        "The replacement of a drain that was called off, by its size, while it holds a "
        "reservation or pods that a budget will not let go",
        "It no longer does",
        "Neither node may be drained.",
    )
    EVICTION_REFUSED = (
        "A node on its way out, by its size, while a budget refuses to evict one of its pods",
        "The budget allows it, or the drain is called off",
        "The node and its quota cannot be freed.",
    )
    PROTECTED_LOAN = (
        "A borrowed node that holds a reservation, or pods that a budget will not let go",
        "It no longer does",
        "Reclaim may not drain it.",
    )
    UNSEEN_MEMBER = (
        "The bound members of a gang, another of which went before a restart or in a dropped watch",
        "Those members go, or the gang has its minimum",
        "No object shows whether a pod that has gone was ever bound.",
    )
    UNRECORDED_PREEMPTION = (
        "A gang that goes whole, if a restart cut short evictions that its status did not show",
        "Its members go",
        "The preemptor cannot wait for ever, and a new leader has no other record.",
    )
