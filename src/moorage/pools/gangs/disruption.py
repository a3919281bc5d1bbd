"""Say what pools may do to the members of a gang that runs."""

from collections.abc import Container, Iterable
from itertools import chain

from moorage.api.core.pod import Pod
from moorage.api.gangs.membership import KUBERNETES
from moorage.ledger.gangs import Gang
from moorage.ledger.ledger import Ledger


def is_pinned(ledger: Ledger, pod: Pod) -> bool:
    """Say whether the pod's gang keeps it from being moved for a saving, or for drift."""
    gang = ledger.gangs.of(pod.shape)
    # A member of a gang that is short of its minimum could not be bound again.
    return gang is not None and (gang.launches_together(pod.shape) or not _goes_singly(gang))


def whole_gangs(
    ledger: Ledger, pods: Iterable[Pod], leaving: Container[int]
) -> dict[Gang, list[Pod]]:
    """Return those of the pods' gangs that go whole if the rows `leaving` do, with their members.

    A gang does so if it is disrupted only whole, or if it would be left short of its minimum.
    """
    gangs = {}
    for gang in dict.fromkeys(ledger.gangs.of(pod.shape) for pod in pods):
        if gang and not _goes_singly(gang):
            rest = [member.pod for member in gang.staying() if member.row not in leaving]
            if gang.rules.is_disrupted_whole or gang.shortfall_of(rest):
                gangs[gang] = [member.pod for member in gang.staying()]
    return gangs


def with_gang_mates(ledger: Ledger, pods: list[Pod], leaving: Container[int]) -> list[Pod]:
    """Return the pods, and the members on other nodes that would have to go with them."""
    mates = chain.from_iterable(whole_gangs(ledger, pods, leaving).values())
    return list({pod.uid: pod for pod in chain(pods, mates)}.values())


def _goes_singly(gang: Gang) -> bool:
    """Only Kubernetes' PodGroup can allow that. A minimum of 1 leaves nothing to break."""
    is_allowed = gang.key.form == KUBERNETES or gang.rules.minimum <= 1
    return is_allowed and not gang.rules.is_disrupted_whole
