"""Jobs whose pods are gangs, and a cloud that sells nodes of 8 GPUs for them."""

from tests.support.builders import job, manifest, patched
from tests.support.clouds import PLAIN_NODE_CLASS, catalog, machine, pool

GPU = "nvidia.com/gpu"
PLUGINS_LABEL = "scheduling.x-k8s.io/pod-group"


def kubernetes_group(name, minimum, *, within=None, whole=False):
    spec = {
        "schedulingPolicy": {"gang": {"minCount": minimum}},
        "schedulingConstraints": {"topology": [{"key": within}]} if within else None,
        "disruptionMode": {"all": {}} if whole else None,
    }
    return manifest("scheduling.k8s.io/v1beta1", "PodGroup", name, spec=spec)


def plugins_group(name, minimum):
    return manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": minimum})


def gang_job(name, size, *, group=None, gpus=8, cpu=1, scheduler=None, team=None, **rest):
    """Build a Job whose pods, labelled `app: NAME`, are in a Kubernetes PodGroup."""
    spec = {"schedulingGroup": {"podGroupName": group or name}, "schedulerName": scheduler}
    built = job(
        name,
        parallelism=size,
        cpu=cpu,
        node_selector={"team": team} if team else None,
        spec=spec | rest.pop("spec", {}),
        **rest,
    )
    if gpus:
        built["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {GPU: str(gpus)}
    return built


def training(name, size, *, minimum=None, within=None, whole=False, **rest):
    """Build a PodGroup and its Job."""
    group = kubernetes_group(name, minimum or size, within=within, whole=whole)
    return group, gang_job(name, size, **rest)


def plugins_training(name, size, *, minimum=None, **rest):
    """Build the same in the form of scheduler-plugins, which has no `disruptionMode`."""
    template = {"metadata": {"labels": {PLUGINS_LABEL: name}}, "spec": {"schedulingGroup": None}}
    built = patched(gang_job(name, size, **rest), spec={"template": template})
    return plugins_group(name, minimum or size), built


def gpu_catalog(*others, **by_zone):
    """Each keyword is a zone, with the price of `gpu8` there, or with its price and stock."""
    offerings = []
    for zone, terms in (by_zone or {"a": 20}).items():
        price, count = terms if isinstance(terms, tuple) else (terms, None)
        offering = {"zone": zone, "capacityType": "on-demand", "price": price}
        offerings.append(offering | ({} if count is None else {"count": count}))
    return catalog(machine("gpu8", 32, 0, resources={GPU: "8"}) | {"offerings": offerings}, *others)


def gpu_pool(name="gpu", gpus=None, *, consolidate_after="Never", **spec):
    """Its nodes are labelled `team: NAME`."""
    return pool(
        name,
        labels={"team": name},
        template=PLAIN_NODE_CLASS | {"expireAfter": "Never"},
        limits=None if gpus is None else {GPU: str(gpus)},
        disruption={"consolidateAfter": consolidate_after, "budgets": [{"nodes": "100%"}]},
        **spec,
    )
