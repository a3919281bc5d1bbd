"""The objects of the scenarios. At 10 CPUs a replica, east holds 6 and west 5."""

CPUS = {"east": 60, "west": 55}
CLUSTERS = "/apis/cluster.karmada.io/v1alpha1/clusters"
BINDINGS = "/apis/work.karmada.io/v1alpha2/namespaces/default/resourcebindings"
POLICIES = "/apis/policy.karmada.io/v1alpha1/namespaces/default/propagationpolicies"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
PODS = "/api/v1/namespaces/default/pods"
KARMADA = "default-scheduler"
PARTIAL = "PartiallyScheduled"
DYNAMIC = {
    "replicaSchedulingType": "Divided",
    "replicaDivisionPreference": "Weighted",
    "weightPreference": {"dynamicWeight": "AvailableReplicas"},
}
ONE_CLUSTER = [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]
OUTAGE = [{"key": "outage", "effect": "NoExecute"}]
CLOSED = [{"key": "closed", "effect": "NoSchedule"}]


def node(name, cpus):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": {"cpu": str(cpus), "memory": "256Gi", "pods": "110"}},
    }


def pod_template(name, cpu, **spec):
    container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": str(cpu)}}}
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **spec}}


def deployment(name, replicas, cpu=10, labels=None, **pod):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name} | ({"labels": labels} if labels else {}),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": pod_template(name, cpu, **pod),
        },
    }


def plain(kind, name, api="v1", **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **fields}


def policy(name, *selected, scheduler="moorage", placement=None, kind="PropagationPolicy", **spec):
    selectors = [
        {"apiVersion": item["apiVersion"], "kind": item["kind"], "name": item["metadata"]["name"]}
        for item in selected
    ]
    return {
        "apiVersion": "policy.karmada.io/v1alpha1",
        "kind": kind,
        "metadata": {"name": name, "annotations": {"moorage.dev/incremental": "true"}},
        "spec": {
            "schedulerName": scheduler,
            "resourceSelectors": selectors,
            "placement": {"replicaScheduling": DYNAMIC} | (placement or {}),
            **spec,
        },
    }


def only(*clusters):
    return {"clusterAffinity": {"clusterNames": list(clusters)}}


def conditions(item):
    listed = (item or {}).get("status", {}).get("conditions", ())
    return {condition["type"]: condition for condition in listed}
