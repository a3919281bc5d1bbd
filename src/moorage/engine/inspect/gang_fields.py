"""Say which fields of gangs have no effect. This needs only the objects, and no engine."""

from collections.abc import Iterable, Iterator

from moorage.api.core.pod import Pod
from moorage.api.gangs.groups import PodGroup
from moorage.api.meta.objects import Object
from moorage.ledger.gangs import Gangs


def unheeded_fields(
    groups: Iterable[PodGroup], pods: Iterable[Pod]
) -> Iterator[tuple[Object, list[str]]]:
    """Yield the group, or else a member, of each gang that has such fields, and those fields."""
    gangs = Gangs()
    for group in groups:
        gangs.set_group(group, exists=True)
    for pod in pods:
        gangs.observe(pod, not pod.finished)
    for gang in gangs:
        if fields := gang.unheeded():
            yield gang.subject, fields
