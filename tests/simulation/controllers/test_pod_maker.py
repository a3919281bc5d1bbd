from tests.support.builders import deployment, manifest, pod

MESHED = manifest("v1", "Namespace", "default", labels={"istio-injection": "enabled"})


def meshed_pod(name, **rest):
    built = pod(name, on="n1", **rest)
    proxy = {"name": "istio-proxy", "image": "proxy", "resources": {"requests": {"cpu": "100m"}}}
    built["spec"]["containers"].append(proxy)
    return built


def cpu(cluster, app):
    return [made.shape.needs.requests["cpu"] for made in cluster.pods(app=app)]


def test_new_pods_get_the_sidecar_of_the_pod_that_they_replace(cluster):
    cluster.add(meshed_pod("old", cpu=1, owner="ReplicaSet/web-abc", app="web"))
    cluster.add(deployment("web", cpu=1), deployment("web", 2, cpu=2), deployment("api", cpu=1))
    cluster.settle()

    assert (cpu(cluster, "web"), cpu(cluster, "api")) == ([2100, 2100], [1000])


def test_a_meshed_namespace_gives_a_neighbours_sidecar_to_all_who_do_not_opt_out(cluster):
    opted_out = deployment("api", cpu=1, annotations={"sidecar.istio.io/inject": "false"})
    cluster.add(MESHED, meshed_pod("neighbour"), deployment("web", cpu=1), opted_out)
    cluster.settle()

    assert (cpu(cluster, "web"), cpu(cluster, "api")) == ([1100], [1000])


def test_a_sidecar_of_unknown_size_is_noted(cluster):
    cluster.add(deployment("web", annotations={"linkerd.io/inject": "enabled"}))
    cluster.settle()

    assert "Deployment/default/web: Linkerd would add a sidecar" in cluster.notes()
