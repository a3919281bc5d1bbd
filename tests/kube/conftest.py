from tests.support.live import cluster, shared_cluster

__all__ = ["cluster", "shared_cluster"]
