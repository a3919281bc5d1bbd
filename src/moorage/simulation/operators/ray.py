"""KubeRay's kinds: RayCluster, and RayJob and RayService, which each run one."""

from msgspec.structs import replace

from moorage.api.gangs.groups import SchedulerPluginsPodGroup, VolcanoPodGroup
from moorage.api.meta.objects import Json
from moorage.simulation.controllers.pod_groups import DeclaredGang
from moorage.simulation.operators import templates
from moorage.simulation.operators.expansion import (
    UNBOUNDED,
    Expansion,
    OperatorKind,
    RelatedObjects,
    Role,
    name_of,
)
from moorage.simulation.operators.fields import Field

_CLUSTER, _GROUP, _TYPE = "ray.io/cluster", "ray.io/group", "ray.io/node-type"
_WAIT = templates.container("wait-gcs-ready", templates.fixed(cpu="200m", memory="256Mi"))
_AUTOSCALER = templates.fixed(cpu="500m", memory="512Mi")
_SUBMITTER = templates.container(
    "ray-job-submitter",
    {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
)


def _cluster_roles(spec: Field, *, is_copied: bool, sidecars: tuple[Json, ...] = ()) -> list[Role]:
    """Return the head and the workers. The autoscaler does not update a spec that is copied."""
    autoscales, source = spec["enableInTreeAutoscaling"].flag(), spec["headGroupSpec"]["template"]
    if autoscales:
        sizes = spec["autoscalerOptions"]["resources"]
        resources = sizes.resources() if sizes else _AUTOSCALER
        sidecars += (templates.container("autoscaler", resources),)
    head = templates.extended(source.template(), containers=list(sidecars))
    head = templates.labelled(head, {_GROUP: "headgroup"})
    roles = [Role("head", 1, head, source, {_TYPE: "head"})]
    for group in spec["workerGroupSpecs"]:
        name, source = group["groupName"].text("worker"), group["template"]
        hosts = 0 if group["suspend"].flag() else group["numOfHosts"].count(1)
        least, most = group["minReplicas"].count(), group["maxReplicas"].count(UNBOUNDED)
        count = min(max(group["replicas"].count(), least), most) * hosts
        template = templates.extended(source.template(), initContainers=[_WAIT])
        role = Role(name, count, template, source, {_TYPE: "worker", _GROUP: name})
        if autoscales and hosts:
            peak = UNBOUNDED if most == UNBOUNDED else most * hosts
            role = replace(role, peak=peak, least=least * hosts if is_copied else None)
        roles.append(role)
    return roles


def _gang(root: Field, spec: Field) -> DeclaredGang | None:
    """Return the gang of the head and the workers. Under the autoscaler, the fewest will do."""
    labels = root["metadata"]["labels"]
    is_volcano = labels["ray.io/scheduler-name"].text() == "volcano"
    if not is_volcano and labels["ray.io/gang-scheduling-enabled"].text("false") == "false":
        return None
    roles = _cluster_roles(spec, is_copied=True)
    minimum = sum(role.count if role.least is None else role.least for role in roles)
    group_type = VolcanoPodGroup if is_volcano else SchedulerPluginsPodGroup
    return DeclaredGang(group_type, {"minMember": minimum})


def _expand_cluster(root: Field, _related: RelatedObjects) -> Expansion:
    selector = {_CLUSTER: name_of(root)}
    if root["spec"]["suspend"].flag():
        return Expansion(selector, state="suspended")
    roles = _cluster_roles(root["spec"], is_copied=False)
    return Expansion(selector, roles, gang=_gang(root, root["spec"]))


def _expand_job(root: Field, _related: RelatedObjects) -> Expansion:
    spec, status = root["spec"], root["status"]
    has_cluster = not spec["clusterSelector"].mapping()
    named = status["rayClusterName"].text() if has_cluster else ""
    selector = {_CLUSTER: named or name_of(root)}
    has_ended = status["jobDeploymentStatus"].text() in ("Complete", "Failed")
    if has_ended and (spec["shutdownAfterJobFinishes"].flag() or not has_cluster):
        return Expansion(selector, state="finished")
    if spec["suspend"].flag():
        return Expansion(selector, state="suspended")
    mode, roles = spec["submissionMode"].text() or "K8sJobMode", []
    if mode == "K8sJobMode" and not has_ended:
        given = spec["submitterPodTemplate"]
        template = given.template() if given else templates.pod_template([_SUBMITTER], {}, {})
        submitter = Role("submitter", 1, template, given, completes=True, may_delegate=False)
        roles.append(replace(submitter, joins_gang=False))
    if has_cluster:
        sidecars = (_SUBMITTER,) if mode == "SidecarMode" else ()
        roles += _cluster_roles(spec["rayClusterSpec"], is_copied=True, sidecars=sidecars)
    gang = _gang(root, spec["rayClusterSpec"]) if has_cluster else None
    return Expansion(selector, roles, gang=gang)


def _expand_service(root: Field, _related: RelatedObjects) -> Expansion:
    spec, named = root["spec"], root["status"]["activeServiceStatus"]["rayClusterName"].text()
    selector = {_CLUSTER: named or name_of(root)}
    if spec["suspend"].flag() or spec["rayClusterConfig"]["suspend"].flag():
        return Expansion(selector, state="suspended")
    assumed = ["A RayService counts as one cluster, though an upgrade runs two for a while."]
    roles = _cluster_roles(spec["rayClusterConfig"], is_copied=True)
    return Expansion(selector, roles, assumed=assumed, gang=_gang(root, spec["rayClusterConfig"]))


_READS = """autoscalerOptions enableInTreeAutoscaling groupName headGroupSpec maxReplicas
    minReplicas numOfHosts replicas suspend template workerGroupSpecs"""
RAY_CLUSTER = OperatorKind(_expand_cluster, _READS)
RAY_JOB = OperatorKind(
    _expand_job,
    f"""{_READS} clusterSelector* jobDeploymentStatus rayClusterName rayClusterSpec
    shutdownAfterJobFinishes submissionMode submitterPodTemplate""",
)
RAY_SERVICE = OperatorKind(
    _expand_service, f"{_READS} activeServiceStatus rayClusterConfig rayClusterName"
)
