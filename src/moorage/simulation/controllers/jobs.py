"""Jobs: as many pods at once as `parallelism` and the work that is left allow."""

import re
from collections.abc import Iterator
from itertools import islice

from moorage.api.core.workloads import Workload
from moorage.api.koordinator.annotations import parse_integer
from moorage.api.meta.objects import Json, Note, read_metadata
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.pod_maker import PodMaker, is_active
from moorage.simulation.controllers.replica_sets import drop_outdated, scale_down
from moorage.simulation.json_values import merge_patch

_INDEX = "batch.kubernetes.io/job-completion-index"
_DEFAULT_BACKOFF_LIMIT = 6
_INTERVAL = re.compile(r"(\d{1,10})(?:-(\d{1,10}))?", re.ASCII)


def sync_job(maker: PodMaker) -> None:
    job, pods = maker.workload, maker.pods()
    if job.job_ended:
        return
    if job.spec.suspend:
        maker.cluster.note(
            Note("skipped", f"{maker.owner.record} is suspended, so it has no pods.")
        )
    active = drop_outdated(maker.cluster, list(filter(is_active, pods)), maker.is_outdated)
    succeeded = [stored for stored in pods if stored.pod.phase == "Succeeded"]
    failed = max(job.status.failed, sum(stored.pod.phase == "Failed" for stored in pods))
    done = max(job.status.succeeded, len(succeeded))
    wanted = (
        0 if job.spec.suspend or _has_given_up(job, failed) else _wanted(job, done, len(active))
    )
    scale_down(maker.cluster, active, wanted)
    missing = max(0, wanted - len(active))
    if job.spec.completion_mode == "NonIndexed":
        maker.make_alike(missing, _labels(maker))
        return
    for index in islice(_open_indexes(job, active + succeeded), missing):
        marks = {_INDEX: str(index)}
        patch = merge_patch(_labels(maker), {"metadata": {"labels": marks, "annotations": marks}})
        maker.make(patch, prefix=f"{maker.owner.record.name}-{index}-")


def _has_given_up(job: Workload, failed: int) -> bool:
    limit = job.spec.backoff_limit
    if limit is None and job.spec.backoff_limit_per_index is not None:
        return False
    return failed > (_DEFAULT_BACKOFF_LIMIT if limit is None else limit)


def _wanted(job: Workload, done: int, active: int) -> int:
    completions = job.spec.completions
    if completions is None:  # The Job is a work queue: once one pod succeeds, no new ones start.
        return min(active, job.parallelism) if done else job.parallelism
    return max(0, min(job.parallelism, completions - done))


def _labels(maker: PodMaker) -> Json:
    record = maker.owner.record
    if maker.workload.spec.manual_selector:
        return {}
    labels = {"controller-uid": record.uid, "job-name": record.name}
    labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
    return {"metadata": {"labels": labels}}


def _open_indexes(job: Workload, pods: list[StoredObject]) -> Iterator[int]:
    """Yield, lowest first, the indexes that have no pod and have neither completed nor failed."""
    taken = {
        parse_integer(read_metadata(stored.json).annotations.get(_INDEX, "")) for stored in pods
    }
    ended = _INTERVAL.findall(f"{job.status.completed_indexes},{job.status.failed_indexes}")
    total, start = job.spec.completions or 0, 0
    for low, high in [*sorted((int(low), int(high or low)) for low, high in ended), (total, total)]:
        yield from (index for index in range(start, min(low, total)) if index not in taken)
        start = max(start, high + 1)
