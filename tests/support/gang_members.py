"""Bare pods that are members of gangs, and their groups in every form."""

from tests.support.builders import manifest, patched, pod

RACK = "example.com/rack"
KOORDINATOR = "gang.scheduling.koordinator.sh"
_JOINING = {
    "v1beta1": lambda name: {"spec": {"schedulingGroup": {"podGroupName": name}}},
    "workload": lambda name: {"spec": {"workloadRef": {"name": name, "podGroup": "all"}}},
    "x-k8s.io": lambda name: {"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": name}}},
    "sigs.k8s.io": lambda name: {
        "metadata": {"labels": {"pod-group.scheduling.sigs.k8s.io": name}}
    },
    "volcano": lambda name: {"metadata": {"annotations": {"scheduling.k8s.io/group-name": name}}},
}
_JOINING |= dict.fromkeys(("v1alpha2", "v1alpha3"), _JOINING["v1beta1"])
FORMS = tuple(_JOINING)


def group(name, minimum, form="v1beta1", *, within=None, annotations=None, **spec):
    policy = {"gang": {"minCount": minimum}}
    if form == "workload":
        entries = [{"name": "all", "policy": policy}]
        return manifest("scheduling.k8s.io/v1alpha1", "Workload", name, spec={"podGroups": entries})
    if form.startswith("v1"):
        constraints = {"topology": [{"key": within}]} if within else None
        spec = {"schedulingPolicy": policy, "schedulingConstraints": constraints} | spec
        return manifest(f"scheduling.k8s.io/{form}", "PodGroup", name, spec=spec)
    version = "volcano.sh/v1beta1" if form == "volcano" else f"{form}/v1alpha1"
    spec = {"minMember": minimum} | spec
    return manifest(f"scheduling.{version}", "PodGroup", name, annotations=annotations, spec=spec)


def member(name, form="v1beta1", **rest):
    """Build a pod of the gang that its name starts with, as `train-0` is of `train`."""
    gang = name.rpartition("-")[0]
    return patched(pod(name, **{"cpu": 4, "job": gang} | rest), **_JOINING[form](gang))


def members(gang, count, form="v1beta1", **rest):
    return [member(f"{gang}-{index}", form, **rest) for index in range(count)]
