"""What the stored JSON says of gangs, devices and claims."""

from collections import defaultdict
from functools import cached_property

from moorage.api.gangs.groups import KubernetesPodGroup, SchedulerPluginsPodGroup, VolcanoPodGroup
from moorage.api.resource.claims import ResourceClaim, ResourceClaimTemplate
from moorage.api.resource.slices import ResourceSlice
from tests.faults.facts import Facts, Snapshot
from tests.support.plain_devices import share_of

GROUP_KINDS = (KubernetesPodGroup, SchedulerPluginsPodGroup, VolcanoPodGroup)


def gang_of(pod_name):
    """The scenario calls members `GANG-N`, and gives lone pods a name with no dash."""
    return pod_name.rpartition("-")[0]


class GroupFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        spec = self.spec
        self.minimum = spec.get("minMember") or spec["schedulingPolicy"]["gang"]["minCount"]
        topology = (spec.get("schedulingConstraints") or {}).get("topology")
        self.topology_key = topology[0]["key"] if topology else None
        self.goes_whole = "all" in (spec.get("disruptionMode") or {})
        self.is_disrupted = self.conditions.get("DisruptionTarget", {}).get("status") == "True"


class SliceFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        self.node, self.devices = self.spec.get("nodeName"), self.spec["devices"]
        self.counters = {
            one["name"]: {name: int(amount["value"]) for name, amount in one["counters"].items()}
            for one in self.spec.get("sharedCounters") or ()
        }


class ClaimFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        self.wants = self.spec["devices"]
        self.allocation = self.status.get("allocation") or {}
        results = self.allocation.get("devices", {}).get("results", ())
        self.devices = [result["device"] for result in results]
        self.reserved_for = {consumer["uid"] for consumer in self.status.get("reservedFor") or ()}
        owners = self.metadata.get("ownerReferences")
        self.owner = owners[0]["uid"] if owners else None


class GpuSnapshot(Snapshot):
    """A device's name and a counter set's are unique in the cluster, and slices never change."""

    @cached_property
    def groups(self):
        return {group.name: group for of in GROUP_KINDS for group in self._read(of, GroupFacts)}

    @cached_property
    def claims(self):
        return {claim.name: claim for claim in self._read(ResourceClaim, ClaimFacts)}

    @cached_property
    def templates(self):
        read = self._read(ResourceClaimTemplate, Facts)
        return {template.name: template.spec["spec"]["devices"] for template in read}

    @cached_property
    def slices(self):
        return self._read(ResourceSlice, SliceFacts)

    @cached_property
    def devices(self):
        return {device["name"]: device for one in self.slices for device in one.devices}

    @cached_property
    def counters(self):
        return {name: amounts for one in self.slices for name, amounts in one.counters.items()}

    @cached_property
    def taken(self):
        """Each allocated device's name, with its share, or with None if it is taken whole."""
        return [
            use for claim in self.claims.values() for use in self.uses(claim.wants, claim.devices)
        ]

    @cached_property
    def gangs(self):
        """The members that are neither terminating nor finished, by the name of their gang."""
        found = defaultdict(list)
        for pod in self.pods.values():
            if gang_of(pod.name) and not (pod.terminating or pod.finished):
                found[gang_of(pod.name)].append(pod)
        return dict(found)

    def bound_members(self, gang):
        return [pod for pod in self.gangs.get(gang, ()) if pod.node]

    def uses(self, wants, device_names):
        (request,) = wants["requests"]
        return [(name, share_of(request["exactly"], self.devices[name])) for name in device_names]

    def devices_on(self, node):
        return [device for one in self.slices if one.node in (None, node) for device in one.devices]

    def reaches(self, device_names, node):
        return set(device_names) <= {device["name"] for device in self.devices_on(node)}

    def claims_of(self, pod):
        """The claims that a pod names or owns. One that has not been made is None."""
        own = next((claim for claim in self.claims.values() if claim.owner == pod.uid), None)
        names = (entry.get("resourceClaimName") for entry in pod.spec.get("resourceClaims", ()))
        return [self.claims.get(name) if name else own for name in names]
