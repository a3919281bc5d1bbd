"""What connects pools to an API server: CRDs, permissions, the stand-in cloud and metrics."""

from urllib.request import urlopen

import pytest

from tests.support.live import eventually

pytestmark = pytest.mark.live

POOLS = """
apiVersion: moorage.dev/v1alpha1
kind: InstanceCatalog
metadata: {name: small}
spec:
  instanceTypes:
    - name: four
      capacity: {cpu: 4, memory: 16Gi}
      offerings: [{zone: a, capacityType: on-demand, price: 0.25}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  limits: {cpu: 8}
  template:
    spec:
      nodeClassRef: {group: example.com, kind: Class, name: default}
      requirements: []
---
apiVersion: moorage.dev/v1alpha1
kind: Cohort
metadata: {name: all}
spec: {members: [{nodePool: general, prepaid: true}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  schedulerName: moorage
  containers: [{name: main, image: web, resources: {requests: {cpu: 3}}}]
"""


def test_a_pod_gets_a_node_that_goes_when_the_pod_does(working_cluster):
    cluster = working_cluster
    cluster.kubectl("create", "-f", "-", stdin=POOLS)
    scheduler = cluster.start_provisioner("full")
    eventually(lambda: cluster.get("pod", "web")["status"]["phase"] == "Running")
    (claim,) = cluster.get("nodeclaims")
    assert cluster.get("pod", "web")["spec"]["nodeName"] == claim["status"]["nodeName"]

    eventually(lambda: "cpu=4" in cluster.kubectl("get", "cohorts"))
    header, row = (line.split() for line in cluster.kubectl("get", "cohorts").splitlines())
    assert header == ["NAME", "USAGE", "BORROWED", "LENT", "IDLE", "PREPAID", "AGE"]
    assert row[:-1] == ["all", "cpu=4", "0", "0", "cpu=4"]
    with urlopen(f"{scheduler.url}/metrics") as reply:
        assert b'moorage_pool_idle_prepaid{pool="general",resource="cpu"} 4.0' in reply.read()

    cluster.kubectl("delete", "pod", "web")
    eventually(lambda: not cluster.get("nodes,nodeclaims"))
    assert "write failed" not in scheduler.log()
