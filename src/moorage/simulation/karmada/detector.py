"""Stands in for Karmada's detector: each selected object gets a binding, and no pods on the hub."""

from msgspec.structs import replace

from moorage.api.core.classes import PriorityClass
from moorage.api.core.pod import Pod
from moorage.api.karmada import PARSERS
from moorage.api.karmada.bindings import Binding, parse_binding
from moorage.api.karmada.policies import CLAIM_ANNOTATIONS, ClusterPolicy, Policy, claimed_by
from moorage.api.meta.documents import Json, Note
from moorage.api.meta.objects import OwnerReference
from moorage.api.meta.wire import decode
from moorage.simulation.apiserver.admission import SYSTEM_CLASSES
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.json_values import branch, merge_patch, to_raw
from moorage.simulation.karmada.bindings import DETECTED_FIELDS, binding_for, binding_name
from moorage.simulation.karmada.matching import Policies
from moorage.simulation.kinds import Reference
from moorage.simulation.reading import read_metadata

_UNCLAIMED: Json = dict.fromkeys(CLAIM_ANNOTATIONS)


def source_of(hub: Cluster, binding: Binding) -> StoredObject | None:
    """The object that a binding is for, if it is in the input."""
    resource = binding.resource
    group = resource.api_version.rpartition("/")[0]
    return hub.find(Reference(group, resource.kind, binding.namespace, resource.name))


def detect(hub: Cluster) -> None:
    policies = Policies([*hub.objects(Policy), *hub.objects(ClusterPolicy)])
    for binding in hub.objects(Binding):
        if stored := source_of(hub, binding):
            _keep_off_the_hub(hub, stored)
    for api_version, kind in sorted(policies.kinds):
        of = hub.kinds.find(Reference(api_version.rpartition("/")[0], kind, "", ""))
        if of is None or of in PARSERS or not hub.table(of):
            continue
        if of is Pod or not of.kind.namespaced:
            text = f"Policies select the kind {kind}, which a plan does not propagate."
            hub.note(Note("skipped", f"{text} Give each member its own, with --cluster."))
            continue
        for stored in list(hub.table(of).values()):
            if not any(
                owner.controller and _is_workload(hub, owner, stored) for owner in stored.owners
            ):
                _offer(hub, stored, api_version, policies)


def _is_workload(hub: Cluster, owner: OwnerReference, of: StoredObject) -> bool:
    """What a workload has made goes where the workload goes."""
    found = hub.find(hub.kinds.resolve(owner, of.record.namespace))
    return found is not None and found.workload is not None


def _offer(hub: Cluster, stored: StoredObject, api_version: str, policies: Policies) -> None:
    record = stored.record
    if (stored.source.api_version if stored.source else record.kind.api_version) != api_version:
        return
    metadata = read_metadata(to_raw(stored.document()) if stored.patches else stored.json)
    metadata = replace(metadata, name=record.name, namespace=record.namespace)
    policy = policies.choose(api_version, record.kind.name, metadata)
    if policy is None:
        return
    if (claimed := claimed_by(metadata.annotations)) != policy.key:
        claim = _UNCLAIMED | policy.claim() if claimed else policy.claim()
        stored.patches += ({"metadata": {"annotations": claim}},)
    _keep_off_the_hub(hub, stored)
    wanted = binding_for(record, api_version, stored.workload, policy, _priority(hub, policy))
    if existing := hub.table(Binding).get((record.namespace, binding_name(record))):
        _refresh(hub, existing, wanted)
    else:
        _create(hub, stored, wanted)


def _keep_off_the_hub(hub: Cluster, stored: StoredObject) -> None:
    if stored.workload and not stored.is_propagated:
        stored.is_propagated = True
        for each in hub.ownership.dependents(Reference.to(stored.record)) + hub.strays(stored):
            if each.workload or isinstance(each.record, Pod):
                hub.delete(each, "replaced")


def _priority(hub: Cluster, policy: Policy) -> int:
    source = policy.spec.schedule_priority
    if source is None:
        return 0
    name = source.priority_class_name
    system = (each for each in SYSTEM_CLASSES if each.name == name)
    found = hub.get(PriorityClass, ("", name)) or next(system, None)
    if found is None:
        text = f"PriorityClass/{name} is not in the input, so bindings that use it get priority 0."
        hub.note(Note("assumed", text))
    return found.value if found else 0


def _create(hub: Cluster, source: StoredObject, document: Json) -> None:
    """It is as old as its object, since Karmada would have made it then."""
    record, raw = source.record, to_raw(document)
    parsed = parse_binding(raw, record.namespace)
    binding = replace(parsed, uid=hub.identities.new_uid(), created=record.created)
    owner = OwnerReference(record.kind.api_version, record.kind.name, record.name, record.uid, True)
    hub.insert(StoredObject(binding, raw, parsed, (owner,), source.rank))


def _refresh(hub: Cluster, existing: StoredObject, wanted: Json) -> None:
    before, wanted = existing.document(), decode(to_raw(wanted), Json)
    claim = _UNCLAIMED | wanted["metadata"]["annotations"]
    after = merge_patch(before, {"metadata": {"annotations": claim}, "spec": {}})
    branch(after, "metadata").setdefault("ownerReferences", wanted["metadata"]["ownerReferences"])
    spec = after["spec"]
    wanted["spec"]["resource"] = spec["resource"] | wanted["spec"]["resource"]
    # A custom kind's replicas come from an interpreter that a plan does not have.
    is_interpreted = "replicas" in wanted["spec"]
    for field in DETECTED_FIELDS:
        if field in wanted["spec"]:
            spec[field] = wanted["spec"][field]
        elif is_interpreted or field == "schedulePriority":
            spec.pop(field, None)
    if after != before:
        hub.update(existing, after)
