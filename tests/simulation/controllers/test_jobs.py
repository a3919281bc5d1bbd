import pytest

from tests.support.builders import job, node, patched

INDEX = "batch.kubernetes.io/job-completion-index"


@pytest.mark.parametrize(
    ("spec", "status", "pods"),
    [
        ({}, {}, 1),
        ({"parallelism": 3}, {}, 3),
        ({"parallelism": 3}, {"succeeded": 1}, 0),
        ({"parallelism": 5, "completions": 2}, {}, 2),
        ({"parallelism": 5, "completions": 10}, {"succeeded": 7}, 3),
        ({"suspend": True}, {}, 0),
        ({"backoffLimit": 1}, {"failed": 2}, 0),
        ({}, {"conditions": [{"type": "Complete", "status": "True"}]}, 0),
    ],
)
def test_a_job_runs_as_many_pods_as_its_work_allows(cluster, spec, status, pods):
    cluster.add(patched(job("train"), spec=spec, status=status))
    cluster.settle()

    assert len(cluster.pods(**{"job-name": "train"})) == pods


def test_a_finished_pod_is_followed_by_the_next_until_all_are_done(cluster):
    cluster.add(node("n1"), job("train", completions=2))
    for _ in range(2):
        cluster.settle()
        cluster.finish(cluster.pods()[-1].name)
    cluster.settle()

    assert [made.phase for made in cluster.pods()] == ["Succeeded"] * 2


def test_suspending_a_job_removes_its_pods(cluster):
    cluster.add(job("train", parallelism=2))
    cluster.settle()

    cluster.patch("Job/train", spec={"suspend": True})
    cluster.settle()

    assert cluster.pods() == []


def test_an_indexed_job_takes_the_lowest_open_indexes(cluster):
    indexed = patched(
        job("train", parallelism=3, completions=9), spec={"completionMode": "Indexed"}
    )
    cluster.add(patched(indexed, status={"succeeded": 3, "completedIndexes": "0,2-3"}))
    cluster.settle()

    cluster.delete(cluster.pods(**{INDEX: "4"})[0].name)
    cluster.settle()

    assert sorted(made.shape.labels[INDEX] for made in cluster.pods()) == ["1", "4", "5"]
