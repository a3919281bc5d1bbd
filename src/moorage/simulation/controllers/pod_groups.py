"""Make the PodGroup of a Job or an operator's object that declares a gang, and join pods to it."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.api.core.pod import Pod
from moorage.api.errors import FieldError
from moorage.api.gangs import membership
from moorage.api.gangs.groups import KubernetesPodGroup, PodGroup, VolcanoPodGroup
from moorage.api.meta.objects import Json
from moorage.api.meta.wire import without_nulls
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject, controller_reference
from moorage.simulation.kinds import type_meta


class DeclaredGang(NamedTuple):
    """The PodGroup that a controller makes for an object."""

    group_type: type[PodGroup]
    spec: Json


def sync_group(
    cluster: Cluster, owner: StoredObject, gang: DeclaredGang, pods: Sequence[Pod], role: str = ""
) -> Json:
    """Create or update the owner's group, and return the patch that makes a new pod a member.

    `pods` are those that the owner has. If they are in no gang of this form, its controller is
    not set up for one, and new pods join none either.
    """
    record, form = owner.record, gang.group_type.kind.full_name
    keys = {pod.shape.gang.key for pod in pods if pod.shape.gang}
    names = sorted(key.name for key in keys if key.form == form)
    if pods and not names:
        return {}
    owned = (one.record for one in cluster.dependents(owner) if type(one.record) is gang.group_type)
    name = names[0] if names else next((group.name for group in owned), record.name)
    try:
        if (stored := cluster.table(gang.group_type).get((record.namespace, name))) is None:
            metadata: Json = {"name": name, "namespace": record.namespace}
            metadata["ownerReferences"] = [controller_reference(record)]
            body = {"metadata": metadata, "spec": without_nulls(gang.spec)}
            cluster.create(type_meta(gang.group_type) | body, owner)
        elif any(above.uid == record.uid for above in stored.owners):
            cluster.patch(stored, {"spec": gang.spec})
    except FieldError as error:
        raise owner.refuse(FieldError("spec", f"gives an invalid PodGroup: {error}")) from None
    return _joining(gang.group_type, name, role)


def _joining(group_type: type[PodGroup], name: str, role: str) -> Json:
    if group_type is KubernetesPodGroup:
        return {"spec": {"schedulingGroup": {"podGroupName": name}}}
    if group_type is VolcanoPodGroup:
        marks = {membership.VOLCANO_GROUP: name, membership.VOLCANO_TASK: role}
        return {"metadata": {"annotations": marks}}
    return {"metadata": {"labels": {membership.SCHEDULER_PLUGINS_LABEL: name}}}
