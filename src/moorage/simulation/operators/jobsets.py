"""The kinds that run groups of pods: JobSet, Kubeflow's TrainJob, and LeaderWorkerSet."""

from collections.abc import Iterator
from hashlib import sha1
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.gangs.groups import SchedulerPluginsPodGroup, VolcanoPodGroup
from moorage.api.meta.objects import Json
from moorage.api.meta.wire import shown
from moorage.simulation.controllers.pod_groups import DeclaredGang
from moorage.simulation.operators import templates
from moorage.simulation.operators.expansion import (
    Expansion,
    OperatorKind,
    RelatedObjects,
    Role,
    check_roles,
    name_of,
)
from moorage.simulation.operators.fields import Field

_SET = "jobset.sigs.k8s.io"
_LWS = "leaderworkerset.sigs.k8s.io"
_EXCLUSIVE = f"alpha.{_SET}/exclusive-topology"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_RUNTIMES = {
    name: ("trainer.kubeflow.org", name) for name in ("ClusterTrainingRuntime", "TrainingRuntime")
}
_NODE = "node"  # A runtime gives this name to its trainers' job, and to their container.


class _ReplicatedJob(NamedTuple):
    name: str
    jobs: int
    pods: int  # This many run in each Job.
    template: Json
    source: Field
    topology_key: str = ""
    is_trainer: bool = False


def _replicated_jobs(job_set: Field) -> Iterator[_ReplicatedJob]:
    for entry in job_set["spec"]["replicatedJobs"]:
        metadata, spec = entry["template"]["metadata"], entry["template"]["spec"]
        parallelism = spec["parallelism"].count(1)
        topology = metadata["annotations"][_EXCLUSIVE]
        yield _ReplicatedJob(
            entry["name"].text(),
            entry["replicas"].count(1),
            min(parallelism, spec["completions"].count(parallelism)),
            spec["template"].template(),
            spec["template"],
            (topology | job_set["metadata"]["annotations"][_EXCLUSIVE]).text(),
            metadata["labels"][_STEP].text() == "trainer",
        )


def _group_key(root: Field, group: str) -> str:
    """Return the label by which both operators tell a Job or a group from all others."""
    name = f"{root.stored.record.namespace}/{name_of(root)}-{group}"
    return sha1(name.encode(), usedforsecurity=False).hexdigest()


def _job_roles(root: Field, jobs: list[_ReplicatedJob]) -> list[Role]:
    """Return a role for each replicated job, or for each Job where placement tells them apart."""
    roles: list[Role] = []
    for job in jobs:
        marks = {f"{_SET}/replicatedjob-name": job.name}
        labels = f"{_SET}/job-key", f"{_SET}/job-index", "job-name"
        if not (job.topology_key or templates.is_placed_by(job.template, *labels)):
            count = job.jobs * job.pods
            roles.append(Role(job.name, count, job.template, job.source, marks, completes=True))
            continue
        check_roles(len(roles) + job.jobs, root["spec"])
        for index in range(job.jobs):
            name, own = f"{job.name}-{index}", marks | {f"{_SET}/job-index": str(index)}
            names = dict.fromkeys(
                ("job-name", "batch.kubernetes.io/job-name"), f"{name_of(root)}-{name}"
            )
            key = {f"{_SET}/job-key": _group_key(root, name)}
            template = templates.labelled(job.template, names | key)
            if job.topology_key:
                template = templates.exclusive(template, f"{_SET}/job-key", job.topology_key)
            roles.append(Role(name, job.pods, template, job.source, own, completes=True))
    return roles


def _expand_job_set(root: Field, _related: RelatedObjects) -> Expansion:
    selector = {f"{_SET}/jobset-name": name_of(root)}
    if root["status"]["terminalState"].text() or root.has_condition("Completed", "Failed"):
        return Expansion(selector, state="finished")
    if root["spec"]["suspend"].flag():
        return Expansion(selector, state="suspended")
    root["spec"]["replicatedJobs"].required()
    return Expansion(selector, _job_roles(root, list(_replicated_jobs(root))))


def _expand_train_job(root: Field, related: RelatedObjects) -> Expansion:
    spec, selector = root["spec"], {f"{_SET}/jobset-name": name_of(root)}
    if root.has_condition("Complete", "Failed"):
        return Expansion(selector, state="finished")
    if spec["suspend"].flag():
        return Expansion(selector, state="suspended")
    reference, trainer = spec["runtimeRef"], spec["trainer"]
    kind, name = reference["kind"].text("ClusterTrainingRuntime"), reference["name"].required()
    if kind not in _RUNTIMES:
        raise reference["kind"].refuse(f"{shown(kind)} is not known; use {' or '.join(_RUNTIMES)}")
    sizes, assumed = trainer["resourcesPerNode"], []
    missing = f"{kind}/{name.text()} is not in the input"
    if runtime := related.find(_RUNTIMES[kind], name.text()):
        jobs = _trained(trainer, runtime["spec"])
    elif sizes:
        template = templates.pod_template([templates.container(_NODE, sizes.resources())], {}, {})
        jobs = [_ReplicatedJob(_NODE, 1, trainer["numNodes"].count(1), template, trainer)]
        assumed = [f"{root.stored.record}: {missing}, so it has numNodes pods of resourcesPerNode."]
    else:
        return Expansion(selector, uncounted=missing)
    patched = [job._replace(template=_patched(spec, job)) for job in jobs]
    roles = _job_roles(root, patched)
    gang = _train_gang(runtime["spec"]["podGroupPolicy"], roles) if runtime else None
    return Expansion(selector, roles, assumed=assumed, gang=gang)


def _train_gang(policy: Field, roles: list[Role]) -> DeclaredGang | None:
    spec: Json = {"minMember": sum(role.count for role in roles)}
    if volcano := policy["volcano"]:
        spec["networkTopology"] = volcano["networkTopology"].value
        return DeclaredGang(VolcanoPodGroup, spec)
    return DeclaredGang(SchedulerPluginsPodGroup, spec) if policy["coscheduling"] else None


def _trained(trainer: Field, runtime: Field) -> list[_ReplicatedJob]:
    """Return a runtime's jobs, with the numbers and sizes that a TrainJob gives them."""
    jobs, mpi = list(_replicated_jobs(runtime["template"])), runtime["mlPolicy"]["mpi"]
    nodes = (trainer["numNodes"] | runtime["mlPolicy"]["numNodes"]).count(1)
    main = next((job.name for job in jobs if job.is_trainer), _NODE)
    counts, sized = {main: nodes}, {main}
    if mpi and mpi["runLauncherAsNode"].flag():
        counts, sized = {main: 1, _NODE: max(nodes - 1, 1)}, {main, _NODE}
    elif mpi:
        counts = {main: 1, _NODE: nodes}
    resources = trainer["resourcesPerNode"].resources()
    for at, job in enumerate(jobs):
        if job.name in counts:
            jobs[at] = job._replace(jobs=1, pods=counts[job.name])
        if job.name in sized and resources:
            template = templates.with_resources(job.template, _NODE, resources)
            jobs[at] = jobs[at]._replace(template=template)
    return jobs


def _patched(spec: Field, job: _ReplicatedJob) -> Json:
    """Return a job's template with what the TrainJob adds to it, in the form of either version."""
    patches = [
        override
        for override in spec["podTemplateOverrides"]
        if any(target["name"].text() == job.name for target in override["targetJobs"])
    ]
    patches += (
        entry["template"]["spec"]["template"]
        for patch in spec["runtimePatches"]
        for entry in patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        if entry["name"].text() == job.name
    )
    template = job.template
    for patch in patches:
        template = templates.labelled(template, patch["metadata"]["labels"].labels())
        template = templates.extended(template, **patch["spec"].placement())
    return template


def _expand_leader_worker_set(root: Field, _related: RelatedObjects) -> Expansion:
    groups, group = root["spec"]["replicas"].count(1), root["spec"]["leaderWorkerTemplate"]
    worker, leader = group["workerTemplate"], group["leaderTemplate"] | group["workerTemplate"]
    workers = max(group["size"].count(1) - 1, 0)
    parts: tuple[tuple[str, int, Json, Field, dict[str, str]], ...] = (
        ("leader", 1, leader.template(), leader, {f"{_LWS}/worker-index": "0"}),
        ("worker", workers, worker.template(), worker, {}),
    )
    selector = {f"{_LWS}/name": name_of(root)}
    topology_key = root["metadata"]["annotations"][f"{_LWS}/exclusive-topology"].text()
    if not (
        topology_key or any(templates.is_placed_by(part[2], f"{_LWS}/group-") for part in parts)
    ):
        roles = [Role(*part) for part in parts]
        return Expansion(selector, [replace(role, count=groups * role.count) for role in roles])
    check_roles(2 * groups, root["spec"]["replicas"])
    roles = []
    for index in map(str, range(groups)):
        for name, count, given, source, marks in parts:
            template = templates.labelled(given, {f"{_LWS}/group-key": _group_key(root, index)})
            if topology_key:
                template = templates.exclusive(template, f"{_LWS}/group-key", topology_key)
            own = marks | {f"{_LWS}/group-index": index}
            roles.append(Role(f"{index}-{name}", count, template, source, own))
    return Expansion(selector, roles)


_JOBS = f"completions name parallelism replicas replicatedJobs suspend template {_EXCLUSIVE}"
JOB_SET = OperatorKind(_expand_job_set, f"{_JOBS} terminalState")
TRAIN_JOB = OperatorKind(
    _expand_train_job,
    f"""{_JOBS} kind mlPolicy mpi numNodes podTemplateOverrides resourcesPerNode runLauncherAsNode
    runtimePatches runtimeRef targetJobs trainer trainingRuntimeSpec
    coscheduling mode networkTopology podGroupPolicy volcano""",
    related=tuple(_RUNTIMES.values()),
)
LEADER_WORKER_SET = OperatorKind(
    _expand_leader_worker_set,
    f"leaderTemplate leaderWorkerTemplate replicas size workerTemplate {_LWS}/exclusive-topology",
    scale=("spec", "replicas"),
)
