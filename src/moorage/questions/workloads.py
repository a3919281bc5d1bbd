"""Pods by workload: where they are, and who lost some to whom."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set

from moorage.questions.roll_call import Flock, workload_name
from moorage.questions.summary import Preempted, Subject, Workload
from moorage.questions.totals import add_up
from moorage.simulation import Cluster


def tally_workloads(flocks: Iterable[Flock], newly_bound: Set[str]) -> list[Workload]:
    by_workload: defaultdict[Subject, list[Flock]] = defaultdict(list)
    for flock in flocks:
        by_workload[flock.workload].append(flock)
    return [_tally(subject, own, newly_bound) for subject, own in by_workload.items()]


def _tally(subject: Subject, flocks: list[Flock], newly_bound: Set[str]) -> Workload:
    nodes: Counter[str] = Counter()
    for flock in flocks:
        nodes.update(flock.nodes)
    return Workload(
        subject=subject,
        placed=nodes.total(),
        is_changed=any(pod.uid in newly_bound for flock in flocks for pod in flock.running),
        pending=sum(len(flock.pending) for flock in flocks),
        requests=add_up(map(_requests, flocks)),
        nodes=nodes,
    )


def _requests(flock: Flock) -> dict[str, int]:
    count = len(flock.running) + len(flock.pending)
    return {name: amount * count for name, amount in flock.shape.needs.requests.items()}


def count_newly_placed(cluster: Cluster) -> int:
    gone = {removal.stored.record.uid for removal in cluster.removed}
    return len(cluster.bound) - len(gone & cluster.bound)


def find_preempted(cluster: Cluster) -> list[Preempted]:
    nodes: defaultdict[tuple[Subject, Subject], list[str]] = defaultdict(list)
    for removal in cluster.removed:
        if removal.cause == "preempted" and removal.by:
            victim = workload_name(removal.stored.pod, removal.workload)
            by = workload_name(removal.by, cluster.workload_of(removal.by))
            nodes[victim, by].append(removal.stored.pod.node)
    return [
        Preempted(subject=victim, by=by, count=len(names), nodes=tuple(sorted(set(names))))
        for (victim, by), names in nodes.items()
    ]
