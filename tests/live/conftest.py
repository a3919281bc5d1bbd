import pytest

from moorage.sandbox.stand_ins import stand_ins
from tests.support.live import LiveCluster, cluster, shared_cluster, upstream_crds  # noqa: F401


@pytest.fixture(scope="session", params=["our CRD", "upstream CRD"])
def whole_cluster(request):
    crds = upstream_crds() if request.param == "upstream CRD" else ()
    with LiveCluster(controllers=True, crds=crds) as whole, stand_ins(whole.client):
        yield whole


@pytest.fixture
def working_cluster(whole_cluster):
    """An empty cluster with controllers and kubelets, once with each CRD."""
    yield whole_cluster
    whole_cluster.wipe()
