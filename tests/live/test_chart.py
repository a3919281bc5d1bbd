import json
from functools import partial

import pytest
import yaml

from moorage.api.kinds import GANG_KINDS, KINDS, POOL_KINDS, SET_KINDS, Watched, all_kinds
from moorage.api.moorage.crds import custom_resource_definitions
from moorage.api.moorage.placeholder import PRIORITY_CLASS
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.supervisor import answers_ok
from tests.support.live import CHART, NAMESPACE, eventually, helm

pytestmark = pytest.mark.live


def reads(kinds):
    return {(kind.group, kind.plural, verb) for kind in kinds for verb in ("get", "list", "watch")}


READS = reads((*KINDS, *SET_KINDS, *GANG_KINDS))
WRITES = {
    ("", "pods/binding", "create"),
    ("", "pods/status", "patch"),
    ("", "pods", "patch"),
    ("", "pods", "delete"),
    ("", "persistentvolumes", "patch"),
    ("", "persistentvolumeclaims", "patch"),
    *(
        ("resource.k8s.io", "resourceclaims", verb)
        for verb in ("create", "delete", "patch", "update")
    ),
    ("resource.k8s.io", "resourceclaims/binding", "patch"),
    ("resource.k8s.io", "resourceclaims/status", "patch"),
    ("scheduling.koordinator.sh", "reservations", "create"),
    ("scheduling.koordinator.sh", "reservations", "delete"),
    ("moorage.dev", "reservationsets/status", "patch"),
    ("scheduling.koordinator.sh", "reservations/status", "patch"),
    ("scheduling.k8s.io", "podgroups/status", "patch"),
    ("events.k8s.io", "events", "create"),
    ("events.k8s.io", "events", "patch"),
}
POOL_WRITES = {
    *(("karpenter.sh", "nodeclaims", verb) for verb in ("create", "patch", "delete")),
    ("karpenter.sh", "nodepools/finalizers", "update"),
    ("moorage.dev", "cohorts/status", "patch"),
    ("", "nodes", "patch"),
    ("", "pods/eviction", "create"),
}
RESERVATION_CRD = "crd/reservations.scheduling.koordinator.sh"


def render(*values):
    text = helm("template", "moorage", CHART, "--namespace=ops", *(f"--set={v}" for v in values))
    return {obj["kind"]: obj for obj in yaml.safe_load_all(text)}


def grants(role):
    return {
        (group, resource, verb)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_it_grants_what_the_scheduler_needs_and_no_more():
    rendered = render()
    assert grants(rendered["ClusterRole"]) == READS | WRITES
    assert rendered["Role"]["metadata"]["namespace"] == "ops"
    leases = {("coordination.k8s.io", "leases", verb) for verb in ("create", "get", "update")}
    assert grants(rendered["Role"]) == leases


@pytest.mark.parametrize(
    ("mode", "patched"), [("karpenter", ["nodepools"]), ("full", ["nodepools", "nodepools/status"])]
)
def test_a_provisioner_gets_only_what_its_mode_needs(mode, patched):
    added = grants(render(f"provisioner={mode}")["ClusterRole"]) - READS - WRITES
    patches = {("karpenter.sh", resource, "patch") for resource in patched}
    assert added == reads(POOL_KINDS) - READS | POOL_WRITES | patches
    dry = render(f"provisioner={mode}", "dryRun=true")
    assert grants(dry["ClusterRole"]) == READS | reads(POOL_KINDS)


def test_a_fleets_scheduler_writes_only_to_bindings_and_only_reads_members():
    on_hub = Watched.ON_HUB | Watched.FOR_TEMPLATES | Watched.FOR_GANGS
    hub_kinds = [kind for kind, info in all_kinds().items() if info.watched & on_hub]
    granted = grants(render("fleet.enabled=true")["ClusterRole"])
    dry = grants(render("fleet.enabled=true", "dryRun=true")["ClusterRole"])
    assert dry <= reads(hub_kinds)
    assert dry >= {grant for grant in reads(hub_kinds) if grant[2] != "get"}
    assert granted - dry == {
        ("work.karmada.io", "clusterresourcebindings", "patch"),
        ("work.karmada.io", "clusterresourcebindings/status", "patch"),
        ("work.karmada.io", "resourcebindings", "patch"),
        ("work.karmada.io", "resourcebindings/status", "patch"),
        ("events.k8s.io", "events", "create"),
    }
    _, role, _ = yaml.safe_load_all((CHART / "files" / "member-rbac.yaml").read_text())
    assert grants(role) == {grant for grant in reads((*KINDS, *POOL_KINDS)) if grant[2] != "get"}


def test_a_hub_elsewhere_is_reached_through_secrets_and_needs_no_role_here(cluster):
    rendered = render("fleet.enabled=true", "fleet.kubeconfigSecret=a", "fleet.members.eu=b")
    in_its_namespace = {"Deployment", "PodDisruptionBudget", "ResourceQuota", "Service"}
    assert rendered.keys() == {"ServiceAccount", *in_its_namespace}
    pod = rendered["Deployment"]["spec"]["template"]["spec"]
    secrets = {volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"]}
    (container,) = pod["containers"]
    files = {secrets[m["name"]]: f"{m['mountPath']}/kubeconfig" for m in container["volumeMounts"]}
    flags = {"--fleet", f"--kubeconfig={files['a']}", f"--member=eu={files['b']}"}
    assert flags <= set(container["args"])
    cluster.create_namespace("ops")
    cluster.kubectl(
        "create", "--dry-run=server", "-f", "-", stdin=json.dumps(rendered["Deployment"])
    )


def test_beside_adds_the_priority_class_and_pods_in_its_own_namespace():
    rendered = render("beside=default-scheduler")
    assert grants(rendered["ClusterRole"]) == READS | WRITES
    assert grants(rendered["Role"]) - grants(render()["Role"]) == {("", "pods", "create")}
    del rendered["PriorityClass"]["metadata"]["labels"]
    assert rendered["PriorityClass"] == PRIORITY_CLASS
    (container,) = rendered["Deployment"]["spec"]["template"]["spec"]["containers"]
    flags = {"--beside=default-scheduler", f"--placeholder-image={container['image']}"}
    assert flags <= set(container["args"])


def test_a_dry_run_can_only_read():
    rendered = render("dryRun=true")
    assert grants(rendered["ClusterRole"]) == READS
    assert "Role" not in rendered


@pytest.mark.parametrize(
    "value",
    [
        "replicaCount=3",
        "strategy=best",
        "schedulerNames={A_B}",
        "provisioner=yes",
        "beside=moorage",
    ],
)
def test_a_mistaken_value_is_refused_by_name(value):
    with pytest.raises(RuntimeError, match=value.partition("=")[0]):
        render(value)


def test_extra_labels_cannot_detach_the_pods_from_their_deployment():
    spec = render(r"podLabels.app\.kubernetes\.io/name=x", "podLabels.team=a")["Deployment"]["spec"]
    wanted = spec["selector"]["matchLabels"] | {"team": "a"}
    assert wanted.items() <= spec["template"]["metadata"]["labels"].items()


def test_it_installs_under_the_restricted_standard_and_leaves_crds_alone():
    with ControlPlane(controllers=True) as plane:
        where = (f"--kubeconfig={plane.kubeconfig}", "--namespace=ops")
        plane.create_namespace("ops")
        plane.kubectl("label", "namespace/ops", "pod-security.kubernetes.io/enforce=restricted")
        theirs = custom_resource_definitions()[0]
        theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["extra"] = {
            "type": "string"
        }
        plane.kubectl("create", "-f", "-", stdin=json.dumps(theirs))
        show_crd = ("get", RESERVATION_CRD, "-o", "jsonpath={.metadata.uid} {.spec}")
        before = plane.kubectl(*show_crd)

        helm("install", "moorage", CHART, *where)
        eventually(lambda: len(plane.request("GET", "/api/v1/namespaces/ops/pods")["items"]) == 2)
        helm("upgrade", "moorage", CHART, "--set=strategy=pack", *where)
        helm("uninstall", "moorage", *where)

        assert plane.kubectl(*show_crd) == before
        assert "moorage" not in plane.kubectl("get", "clusterroles,clusterrolebindings")


@pytest.mark.parametrize("dry_run", ["false", "true"])
def test_its_arguments_and_permissions_make_a_ready_scheduler(cluster, dry_run):
    release = f"dry-{dry_run}-moorage"
    cluster.helm("install", release, CHART, f"--set=dryRun={dry_run},replicas=0")
    pod = cluster.get("deployment", release, "-n", NAMESPACE)["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    token = cluster.service_account_token(NAMESPACE, pod["serviceAccountName"])
    # The fixture says where to listen, which keeps it to loopback.
    flags = [flag for flag in container["args"][1:] if not flag.startswith("--listen=")]
    scheduler = cluster.start_scheduler(*flags, kubeconfig=cluster.write_kubeconfig(release, token))
    for probe in ("livenessProbe", "readinessProbe"):
        url = scheduler.url + container[probe]["httpGet"]["path"]
        scheduler.wait_until(partial(answers_ok, url))
    assert "forbidden" not in scheduler.log().lower()


def test_the_crd_that_it_creates_outlasts_the_release():
    with ControlPlane() as plane:
        where = (f"--kubeconfig={plane.kubeconfig}", "--namespace=ops")
        helm("install", "moorage", CHART, "--create-namespace", *where)
        uid = ("get", RESERVATION_CRD, "-o", "jsonpath={.metadata.uid}")
        created = plane.kubectl(*uid)
        helm("upgrade", "moorage", CHART, "--reset-then-reuse-values", *where)
        helm("rollback", "moorage", "1", *where)
        helm("uninstall", "moorage", *where)
        assert plane.kubectl(*uid) == created


def test_it_renders_no_crd_where_it_cannot_look_first():
    assert "CustomResourceDefinition" not in helm("template", "moorage", CHART, "--include-crds")
