from moorage.api.core.pod import Pod
from moorage.api.kinds import ObjectParser
from moorage.engine import Engine, Settings
from moorage.kube import metrics, pending_metrics
from moorage.simulation.json_values import to_raw
from tests.support.builders import patched, pod


def scrape(*pods, now=100):
    engine, parser = Engine(Settings()), ObjectParser()
    stored = (patched(item, metadata={"uid": item["metadata"]["name"]}) for item in pods)
    engine.observe(parser.parse(Pod.kind, to_raw(item)) for item in stored)
    pending_metrics.refresh(engine.inspect, now)
    samples = [sample for family in metrics.REGISTRY.collect() for sample in family.samples]
    requests = {
        sample.labels["resource"]: sample.value
        for sample in samples
        if sample.name == "moorage_pending_requests"
    }
    return requests, metrics.REGISTRY.get_sample_value("moorage_oldest_pending_pod_seconds")


def test_only_pods_without_a_node_count():
    old, new = "1970-01-01T00:00:10Z", "1970-01-01T00:00:40Z"
    waiting = (pod(name, cpu="1500m", memory="1Ki", created=new) for name in "ab")
    running = pod("c", cpu=4, on="n1", created=old)
    assert scrape(*waiting, running) == ({"cpu": 3, "memory": 2048}, 60)
    assert scrape(running) == ({"cpu": 0, "memory": 0}, 0)


def test_made_up_resources_cannot_add_series_without_end():
    odd = (pod(f"odd-{n}", resources={f"example.com/r{n}": 1}) for n in range(50))
    trainers = (pod(name, resources={"nvidia.com/gpu": 2}) for name in "ab")
    requests, _ = scrape(*odd, *trainers)
    assert len(requests) == 12
    assert requests["nvidia.com/gpu"] == 4
