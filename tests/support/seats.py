"""Confines a service account to a few seats of API priority and fairness."""

from contextlib import contextmanager

from tests.support.live import NAMESPACE, eventually

_FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"
# With these limits, one share of the built-in levels' 245 is two seats.
TWO_SEATS_A_SHARE = ("--max-requests-inflight=280", "--max-mutating-requests-inflight=200")


@contextmanager
def one_share(cluster, account, queue_length=0):
    """Give all of the account's requests one share. Those that find the queue full get a 429."""
    queuing = {"queues": 1, "handSize": 1, "queueLengthLimit": queue_length}
    response = {"type": "Queue", "queuing": queuing} if queue_length else {"type": "Reject"}
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": response}
    subject = {"name": account, "namespace": NAMESPACE}
    everything = dict.fromkeys(("verbs", "apiGroups", "resources", "namespaces"), ("*",))
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": subject}],
        "resourceRules": [everything | {"clusterScope": True}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    }
    level = {"priorityLevelConfiguration": {"name": account}}
    specs = {
        "prioritylevelconfigurations": {"type": "Limited", "limited": limited},
        "flowschemas": level | {"matchingPrecedence": 2, "rules": [rule]},
    }
    for plural, spec in specs.items():
        body = {"metadata": {"name": account}, "spec": spec}
        cluster.request("POST", f"{_FLOW_CONTROL}/{plural}", body)
    try:
        eventually(lambda: flow_metric(cluster, "current_limit_seats", account) == 2)
        yield
    finally:
        for plural in reversed(specs):
            cluster.request("DELETE", f"{_FLOW_CONTROL}/{plural}/{account}")


def flow_metric(cluster, name, level):
    """Return the sum of one of the API server's `apiserver_flowcontrol_` metrics for a level."""
    lines = cluster.kubectl("get", "--raw=/metrics").splitlines()
    series = (line for line in lines if line.startswith(f"apiserver_flowcontrol_{name}{{"))
    return sum(float(line.split()[-1]) for line in series if f'priority_level="{level}"' in line)
