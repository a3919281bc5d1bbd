"""The engine on a real API server: credentials, watches, writes, the Lease and metrics."""

from moorage.kube.client import ApiError, Client, path_of
from moorage.kube.connection import Connection
from moorage.kube.kubeconfig import load_connection
from moorage.kube.service import Options, run_scheduler
from moorage.kube.streams import list_pages
from moorage.kube.watch import Watch

__all__ = [
    "ApiError",
    "Client",
    "Connection",
    "Options",
    "Watch",
    "list_pages",
    "load_connection",
    "path_of",
    "run_scheduler",
]
