"""What a user of the fleet does and sees in one scenario."""

import time
from contextlib import suppress

from moorage.sandbox.errors import SandboxError
from tests.support.live import eventually
from tests.upstream.karmada.objects import (
    BINDINGS,
    CLUSTERS,
    CPUS,
    DEPLOYMENTS,
    OUTAGE,
    PODS,
    conditions,
    deployment,
    node,
    plain,
    policy,
)

_SUMMARY_SECONDS = 12  # Karmada refreshes a member's summary within this time.


def until(condition, seconds=90):
    """Wait for a condition, during which objects and their fields may still be missing."""

    def look():
        time.sleep(0.5)
        with suppress(SandboxError, KeyError, TypeError):
            return condition()

    return eventually(look, seconds)


class Lab:
    def __init__(self, hub):
        self.hub, self.plane, self.members = hub, hub.plane, hub.members
        self._created = []
        until(lambda: all(map(self._is_idle, CPUS)))

    # What a user does.

    def create(self, *objects, cluster=None):
        plane = self.members[cluster] if cluster else self.plane
        for item in objects:
            version = item["apiVersion"]
            kind = until(lambda item=item: plane.client.discover(item["apiVersion"], item["kind"]))
            root = f"/{'apis' if '/' in version else 'api'}/{version}"
            collection = f"{root}{'/namespaces/default' * kind.namespaced}/{kind.plural}"
            plane.request("POST", collection, item)
            self._created.append((plane, f"{collection}/{item['metadata']['name']}"))

    def deploy(self, name, replicas, cpu=10, **options):
        """Create a Deployment and its policy, which takes the other keywords."""
        self.create(app := deployment(name, replicas, cpu), policy(name, app, **options))

    def add_node(self, cluster, cpus):
        self.create(node(f"spare-{len(self._created)}", cpus), cluster=cluster)

    def patch(self, path, **spec):
        self.plane.request("PATCH", path, {"spec": spec})

    def scale(self, name, replicas):
        self.patch(f"{DEPLOYMENTS}/{name}", replicas=replicas)

    def taint(self, cluster, taints=OUTAGE):
        self.patch(f"{CLUSTERS}/{cluster}", taints=taints)

    def rebalance(self, name):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default"}
        version, spec = "apps.karmada.io/v1alpha1", {"workloads": [target | {"name": name}]}
        self.create(plain("WorkloadRebalancer", f"again-{len(self._created)}", version, spec=spec))

    def clean_up(self):
        for name, relay in self.hub.relays.items():
            relay.mend()
            self.taint(name, None)
        # The garbage collector cannot remove a binding whose owner's kind is no longer served.
        for are_crds in (False, True):
            for plane, path in reversed(self._created):
                if ("/customresourcedefinitions/" in path) is are_crds:
                    plane.client.delete_if_present(f"{path}?propagationPolicy=Background")
            until(lambda: not self.get(BINDINGS)["items"])
        for member in self.members.values():
            member.request("DELETE", PODS)

    # What a user sees.

    def get(self, path):
        return self.plane.request("GET", path)

    def binding(self, name, kind="deployment"):
        return self.get(f"{BINDINGS}/{name}-{kind}")

    def assigned(self, name, kind="deployment"):
        targets = self.binding(name, kind)["spec"].get("clusters", ())
        return {target["name"]: target.get("replicas", 0) for target in targets}

    def reason(self, name, kind="deployment"):
        return conditions(self.binding(name, kind)).get("Scheduled", {}).get("reason")

    def evictions(self, name):
        return self.binding(name)["spec"].get("gracefulEvictionTasks", [])

    def copies(self, path):
        found = {name: member.client.find(path) for name, member in self.members.items()}
        return {name: copy for name, copy in found.items() if copy}

    def running(self, name):
        copies = self.copies(f"{DEPLOYMENTS}/{name}").items()
        return {cluster: copy["status"].get("readyReplicas", 0) for cluster, copy in copies}

    def events(self, name):
        """Return the reasons of Moorage's Events on the workload that has this name."""
        uid = self.binding(name)["spec"]["resource"]["uid"]
        events = self.get(f"/api/v1/events?fieldSelector=involvedObject.uid={uid}")["items"]
        return {event["reason"] for event in events if event["reportingComponent"] == "moorage"}

    def expect(self, name, replicas, reason="Success", seconds=90):
        """Wait until so many replicas are assigned, run in the members, and show on the hub."""

        def holds():
            ready = self.get(f"{DEPLOYMENTS}/{name}")["status"].get("readyReplicas", 0)
            assigned = self.assigned(name)
            assert (sum(assigned.values()), ready, self.reason(name)) == (
                replicas,
                replicas,
                reason,
            )
            assert assigned == self.running(name)
            return True

        until(holds, seconds)

    def wait_for_summaries(self):
        time.sleep(_SUMMARY_SECONDS)

    def expect_rest(self):
        """Wait until no binding has been written for as long as the summaries take to change."""

        def is_at_rest():
            before = self.get(BINDINGS)["items"]
            self.wait_for_summaries()
            return self.get(BINDINGS)["items"] == before

        until(is_at_rest, 40)

    def _is_idle(self, name):
        cluster = self.get(f"{CLUSTERS}/{name}")
        summary = cluster["status"]["resourceSummary"]
        is_empty = not any(summary.get(part, {}).get("cpu") for part in ("allocated", "allocating"))
        is_whole = summary["allocatable"]["cpu"] == str(CPUS[name])
        is_ready = conditions(cluster)["Ready"]["status"] == "True"
        return is_empty and is_whole and is_ready and not cluster["spec"].get("taints")
