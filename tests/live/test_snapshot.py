import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import moorage
from moorage.api.kinds import LOAD_KINDS, all_kinds
from moorage.kube.client import listing
from tests.support.builders import deployment, manifest, pod
from tests.support.live import eventually
from tests.support.operators import custom

pytestmark = pytest.mark.live

MANIFESTS = Path(__file__).with_name("mixed.yaml")
SECRET = "hunter2"
CONTAINER = {
    "name": "app",
    "image": "web:1",
    "args": [f"--password={SECRET}"],
    "env": [{"name": "PASSWORD", "value": SECRET}],
    "readinessProbe": {"exec": {"command": ["check", SECRET]}},
    "resources": {"requests": {"cpu": "0.1"}},
}


def snapshot(kubeconfig, *flags):
    command = [sys.executable, "-m", "moorage", "snapshot", f"--kubeconfig={kubeconfig}", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def refusals(pods):
    return {
        f"Pod/default/{item['metadata']['name']}": condition["message"]
        for item in pods
        for condition in item["status"].get("conditions", ())
        if condition.get("reason") == "Unschedulable"
    }


def test_a_snapshot_holds_no_secret_and_plans_like_the_cluster(working_cluster):
    front = deployment("front", 2, spec={"containers": [CONTAINER]})
    working_cluster.kubectl("create", "-f", MANIFESTS)
    working_cluster.kubectl("apply", "-f", "-", stdin=json.dumps(front))
    eventually(lambda: working_cluster.get("pv/disk")["status"]["phase"] == "Available")
    scheduler = working_cluster.start_scheduler("--scheduler-name=default-scheduler")
    eventually(lambda: working_cluster.get("deployment/front")["status"].get("readyReplicas") == 2)
    eventually(lambda: "Pod/default/q3-huge" in refusals(working_cluster.get("pods")))
    eventually(lambda: working_cluster.get("pvc/network")["status"]["phase"] == "Bound")
    scheduler.stop()
    served = working_cluster.kubectl("api-resources", "-o", "name").split()
    names = (f"{kind.plural}.{kind.group}".rstrip(".") for kind in all_kinds())
    whole = working_cluster.get(",".join(name for name in names if name in served), "-A")

    done = snapshot(working_cluster.kubeconfig)

    assert (done.returncode, done.stderr) == (0, "")
    assert SECRET in json.dumps(whole)
    assert SECRET not in done.stdout
    expected = moorage.plan(whole, front)
    planned = moorage.plan(json.loads(done.stdout), front)
    assert (planned.placed, planned.pending) == (expected.placed, expected.pending)
    huge = "Pod/default/q3-huge"
    assert "Insufficient cpu" in planned.pending[huge]
    assert "Insufficient cpu" in refusals(working_cluster.get("pods"))[huge]


def test_a_list_of_several_pages_comes_whole(working_cluster):
    count = listing._PAGE_SIZE + 1
    working_cluster.create(*(pod(f"p{number}") for number in range(count)))

    done = snapshot(working_cluster.kubeconfig, "-o", "yaml")

    assert done.stdout.count("\n  kind: Pod\n") == count


def test_what_may_not_be_listed_is_named(working_cluster):
    working_cluster.kubectl("create", "serviceaccount", "reader")
    token = working_cluster.service_account_token("default", "reader")
    kubeconfig = working_cluster.write_kubeconfig("reader", token)

    done = snapshot(kubeconfig)
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot list pods" in done.stderr

    rule = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]}
    working_cluster.create(
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "reader", rules=[rule]), pod("a")
    )
    bind = ("--clusterrole=reader", "--serviceaccount=default:reader")
    working_cluster.kubectl("create", "clusterrolebinding", "reader", *bind)

    done = eventually(lambda: (done := snapshot(kubeconfig, "-o", "yaml")).stdout and done)
    assert done.returncode == 1
    items = yaml.safe_load(done.stdout)["items"]
    assert [obj["kind"] for obj in items] == ["Pod", "UnlistedKinds"]
    assert "deployments.apps" in done.stderr
    assert "karmada" not in done.stderr

    older = [kind for kind in all_kinds() if (kind.group, kind.name) not in LOAD_KINDS]
    rules = [rule | {"apiGroups": [kind.group], "resources": [kind.plural]} for kind in older]
    working_cluster.kubectl("patch", "clusterrole/reader", "-p", json.dumps({"rules": rules}))

    done = eventually(lambda: (done := snapshot(kubeconfig)).returncode == 0 and done)
    assert "cronjobs.batch" in done.stderr
    assert "every CronJob" in moorage.plan(json.loads(done.stdout), peak=True).not_counted


def test_a_snapshot_takes_built_in_and_taught_kinds_along(working_cluster):
    def definition(group, kind):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        version["schema"] = {"openAPIV3Schema": schema}
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
        name = f"{names['plural']}.{group}"
        return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)

    working_cluster.create(definition("example.com", "Cache"))
    working_cluster.create(definition("postgresql.cnpg.io", "Cluster"))
    working_cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    pods = "[{replicas: self.spec.size}, {replicas: 1}]"
    working_cluster.create(
        custom(
            "WorkloadKind", f"{{group: example.com, kind: Cache, pods: {pods}}}", version="v1alpha1"
        ),
        custom("Cache", f"{{size: 2, password: {SECRET}}}"),
        custom("Cluster", f"{{instances: 4, bootstrap: {{sql: {SECRET}}}}}"),
    )

    done = snapshot(working_cluster.kubeconfig)

    assert (done.returncode, done.stderr) == (0, "")
    assert SECRET not in done.stdout
    assert len(moorage.plan(json.loads(done.stdout)).pending) == 2 + 1 + 4
