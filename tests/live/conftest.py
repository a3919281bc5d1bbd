import pytest

from moorage.sandbox.stand_ins import stand_ins
from tests.support.live import LiveCluster, cluster, shared_cluster, upstream_crds  # noqa: F401


@pytest.fixture(scope="session", params=["our CRD", "upstream CRD"])
def whole_cluster(request):
    crds = ()
    if request.param == "upstream CRD":
        crds = (*upstream_crds(), *upstream_crds("karpenter.sh"))
    with LiveCluster(controllers=True, crds=crds) as whole, stand_ins(whole.client):
        whole.install("provisioner=full")  # This installs the pools' CRDs.
        yield whole


@pytest.fixture
def working_cluster(whole_cluster):
    """An empty cluster with controllers, kubelets and a cloud, once with each CRD."""
    yield whole_cluster
    whole_cluster.wipe()
