"""What a hub's stored JSON says, read without the product's parsers."""

import json
import math
from datetime import datetime

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import PropagationPolicy
from moorage.api.karmada.quotas import FederatedResourceQuota


def _time(text):
    return datetime.fromisoformat(text).timestamp()


class BindingFacts:
    def __init__(self, document):
        metadata, spec, self.status = (document.get(k, {}) for k in ("metadata", "spec", "status"))
        annotations, placement = metadata["annotations"], spec["placement"]
        self.name, self.uid = spec["resource"]["name"], metadata["uid"]
        self.generation, self.wanted = metadata["generation"], spec["replicas"]
        self.cpu = int(spec["replicaRequirements"]["resourceRequest"]["cpu"])
        self.clusters = {target["name"]: target["replicas"] for target in spec.get("clusters", ())}
        self.assigned = sum(self.clusters.values())
        self.leaving = {task["fromCluster"]: task for task in spec.get("gracefulEvictionTasks", ())}
        self.pending = annotations.get("moorage.dev/pending-replicas")
        record = json.loads(annotations.get("moorage.dev/unreported", "{}"))
        self.unreported = record.get("replicas", {})
        self.unreported_since = _time(record["since"]) if record else math.inf
        (self.condition,) = self.status.get("conditions", [{}])
        self.purge_mode = spec.get("failover", {}).get("cluster", {}).get("purgeMode", "Gracefully")
        self.keeps_apart = "workloadAffinityGroups" in spec
        self.group = self.status.get("schedulerObservingAffinityName")

        scheduling = placement["replicaScheduling"]
        self.is_duplicated = scheduling.get("replicaSchedulingType") == "Duplicated"
        is_static = "staticWeightList" in scheduling.get("weightPreference", {})
        self.checks_room = not (self.is_duplicated or is_static)
        (bounds,) = placement.get("spreadConstraints", [{}])
        self.most_clusters = bounds.get("maxGroups", math.inf)
        groups = placement.get("clusterAffinities", ())
        self.groups = {group["affinityName"]: group["clusterNames"] for group in groups}
        (toleration,) = placement.get("clusterTolerations", [{}])
        self.tolerated_seconds = toleration.get("tolerationSeconds", 0)

    def __repr__(self):
        return self.name

    def leaves_at(self, cluster):
        return _time(self.leaving[cluster]["creationTimestamp"]) + 600


class ClusterFacts:
    def __init__(self, document):
        self.name = document["metadata"]["name"]
        self.is_ready = document["status"]["conditions"][0]["status"] == "True"
        taints = document["spec"].get("taints", ())
        self.tainted_at = min((_time(taint["timeAdded"]) for taint in taints), default=math.inf)


class PolicyFacts:
    def __init__(self, document):
        metadata = document["metadata"]
        self.name = metadata["name"]
        self.is_incremental = "moorage.dev/incremental" in metadata.get("annotations", {})


class QuotaFacts:
    def __init__(self, document):
        self.name, self.cpus = document["metadata"]["name"], int(document["spec"]["overall"]["cpu"])


class HubSnapshot:
    """A hub at one moment. Facts are carried over from `earlier` where nothing changed."""

    def __init__(self, cluster, earlier=None):
        self.now = cluster.now
        self._known = earlier._known if earlier else {}
        self.bindings = self._read(cluster, ResourceBinding, BindingFacts)
        self.clusters = self._read(cluster, MemberCluster, ClusterFacts)
        self.policies = self._read(cluster, PropagationPolicy, PolicyFacts)
        quotas = self._read(cluster, FederatedResourceQuota, QuotaFacts).values()
        self.cpu_limit = min((quota.cpus for quota in quotas), default=math.inf)
        self.cpus_used = sum(binding.assigned * binding.cpu for binding in self.bindings.values())

    def rivals_on(self, cluster, binding):
        """Return the other bindings in the cluster from which this one must keep apart."""
        others = (other for other in self.bindings.values() if other.name != binding.name)
        apart = (other for other in others if binding.keeps_apart and other.keeps_apart)
        return [other for other in apart if cluster in other.clusters]

    def _read(self, cluster, of, facts):
        found = []
        for stored in cluster.table(of).values():
            key = stored.record.uid, stored.record.version
            if key not in self._known:
                self._known[key] = facts(stored.document())
            found.append(self._known[key])
        return {item.name: item for item in found}
