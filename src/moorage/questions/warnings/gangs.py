"""Warn of the fields of a gang that have no effect, and of a set that cannot make its pods."""

from collections.abc import Iterator

from moorage.api.core.pod import Pod
from moorage.api.core.selecting import StatefulSet
from moorage.api.gangs.groups import PodGroup
from moorage.engine.inspect.gang_fields import unheeded_fields
from moorage.questions.warnings import Finding, with_origin
from moorage.simulation import Cluster
from moorage.simulation.controllers.identities import awaits_first_member

_ONE_AT_A_TIME = (
    "it makes each pod only once the one before is ready, so a gang that needs several of them "
    "never starts. Set spec.podManagementPolicy to Parallel."
)


def check_gangs(cluster: Cluster) -> Iterator[Finding]:
    types = (known for known in cluster.kinds.known() if issubclass(known, PodGroup))
    groups = (group for group_type in types for group in cluster.objects(group_type))
    members = (pod for pod in cluster.objects(Pod) if pod.shape.gang)
    for subject, fields in unheeded_fields(groups, members):
        text = f"its gang is placed without regard to {'; '.join(fields)}."
        yield Finding(with_origin(cluster.stored(subject)), text)
    for stateful_set in cluster.table(StatefulSet).values():
        if awaits_first_member(cluster, stateful_set):
            yield Finding(with_origin(stateful_set), _ONE_AT_A_TIME)
