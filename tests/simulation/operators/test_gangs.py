"""Jobs and operators' objects are gangs only where they, or their runtimes, declare one."""

import pytest

from moorage.questions.snapshot import trim_custom
from moorage.questions.warnings.gangs import check_gangs
from moorage.simulation.kinds import BUILT_IN_OPERATORS
from moorage.simulation.operators.registry import built_in
from tests.support.builders import job, node, patched, priority_class, stateful_set
from tests.support.gang_members import group
from tests.support.operators import custom
from tests.support.stories import Story

GANG = {"schedulingPolicy": {"gang": {}}}
RAY = "{headGroupSpec: {template: T2}, workerGroupSpecs: [{replicas: 2, template: T2}]}"
RAY_LABEL = {"ray.io/gang-scheduling-enabled": "true"}
TORCH = "pytorchReplicaSpecs: {Worker: {replicas: 3, template: T2}}"
TASKS = "tasks: [{name: ps, replicas: 1, template: T2}, {name: w, replicas: 2, template: T2}]"


def scheduled_job(scheduling=GANG, parallelism=3, **rest):
    return patched(
        job("a", parallelism=parallelism, cpu=2, **rest), spec={"scheduling": scheduling}
    )


def train_job(policy):
    jobs = "[{name: node, template: {spec: {template: T2}}}]"
    runtime = f"{{podGroupPolicy: {policy}, template: {{spec: {{replicatedJobs: {jobs}}}}}}}"
    trained = custom("TrainJob", "{runtimeRef: {name: r}, trainer: {numNodes: 3}}")
    return [custom("ClusterTrainingRuntime", runtime, name="r"), trained]


def with_room_for_two(*objects):
    story = Story()
    story.add(node("n1", cpu=5), *objects)
    story.settle()
    return story


DECLARED = {
    "Job": [scheduled_job()],
    "Job of a priority": [priority_class("high", 5), scheduled_job(priority_class="high")],
    "TrainJob, coscheduling": train_job("{coscheduling: {}}"),
    "TrainJob, volcano": train_job("{volcano: {}}"),
    "Volcano's Job": [custom("Job", f"{{{TASKS}}}")],
    "PyTorchJob": [
        custom("PyTorchJob", f"{{runPolicy: {{schedulingPolicy: {{minAvailable: 3}}}}, {TORCH}}}")
    ],
    "RayCluster": [custom("RayCluster", RAY, labels=RAY_LABEL)],
}
UNDECLARED = {
    "basic Job": [scheduled_job({"schedulingPolicy": {"basic": {}}})],
    "Job with a lower minimum": [scheduled_job({"schedulingPolicy": {"gang": {"minCount": 2}}})],
    "TrainJob": train_job("null"),
    "Volcano's Job with a lower minimum": [custom("Job", f"{{minAvailable: 2, {TASKS}}}")],
    "PyTorchJob": [custom("PyTorchJob", f"{{{TORCH}}}")],
    "RayCluster": [custom("RayCluster", RAY)],
    "LeaderWorkerSet": [
        custom("LeaderWorkerSet", "{leaderWorkerTemplate: {size: 3, workerTemplate: T2}}")
    ],
}


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_gang_starts_only_as_a_whole(name):
    story = with_room_for_two(*DECLARED[name])
    assert (len(story.pending()), story.names("PodGroup")) == (3, ["a"])

    story.add(node("n2"))
    story.settle()
    assert story.pending() == []


@pytest.mark.parametrize("name", [name for name in DECLARED if not name.startswith("Job")])
def test_a_snapshot_keeps_the_declaration(name):
    owner = DECLARED[name][-1]
    [kind] = (kind for kind in BUILT_IN_OPERATORS if kind[1] == owner["kind"])
    trimmed = [trim_custom(built_in(kind).reads, whole) for whole in DECLARED[name]]
    assert len(with_room_for_two(*trimmed).pending()) == 3


@pytest.mark.parametrize("name", UNDECLARED)
def test_other_pods_start_as_far_as_there_is_room(name):
    assert len(with_room_for_two(*UNDECLARED[name]).pending()) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (scheduled_job(), scheduled_job(parallelism=2)),
        (
            custom("RayCluster", RAY, labels=RAY_LABEL),
            custom("RayCluster", RAY.replace("replicas: 2", "replicas: 1"), labels=RAY_LABEL),
        ),
    ],
)
def test_the_minimum_follows_its_object(before, after):
    story = with_room_for_two(before)
    story.add(after)
    story.settle()
    assert (story.placement(), story.pending()) == ({"n1": 2}, [])


def test_a_ray_jobs_submitter_is_no_member():
    story = with_room_for_two(custom("RayJob", f"{{rayClusterSpec: {RAY}}}", labels=RAY_LABEL))
    assert (story.placement(), len(story.pending())) == ({"n1": 1}, 3)


def test_a_volcano_job_that_asks_for_a_network_topology_waits_with_that_reason():
    story = with_room_for_two(custom("Job", f"{{networkTopology: {{mode: hard}}, {TASKS}}}"))
    assert "spec.networkTopology" in story.why_pending(story.pending()[0])


def test_a_jobs_group_goes_with_it():
    story = with_room_for_two(scheduled_job())
    story.delete("Job/a")
    assert story.names("PodGroup") == []


@pytest.mark.parametrize(
    ("policy", "minimum", "bound"), [("Parallel", 3, 3), (None, 1, 3), (None, 3, 0)]
)
def test_a_stateful_set_that_makes_its_pods_in_order_never_starts_a_gang(policy, minimum, bound):
    template = {"spec": {"schedulingGroup": {"podGroupName": "train"}}}
    spec = {"podManagementPolicy": policy, "template": template}
    story = Story()
    story.add(node("n0"), group("train", minimum), patched(stateful_set("a", 3, cpu=1), spec=spec))
    story.settle()

    assert sum(story.placement().values()) == bound
    assert ["Parallel" in one.text for one in check_gangs(story.state)] == [True] * (not bound)
