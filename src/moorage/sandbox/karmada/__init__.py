"""Stand-ins for the parts of Karmada other than its scheduler. They list, and keep no cache."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.workloads import Deployment
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.kinds import karmada_registry
from moorage.sandbox.client import BlockingClient, collection_of
from moorage.sandbox.karmada.delivery import WorkApplier
from moorage.sandbox.karmada.detector import reconcile_hub
from moorage.sandbox.karmada.status import report_status
from moorage.sandbox.stand_ins import run_on_change


@contextmanager
def karmada(hub: BlockingClient, members: Mapping[str, BlockingClient]) -> Iterator[None]:
    """Run the stand-ins. Each member has its own threads, so a dead one stalls no other."""
    with ExitStack() as stack:
        reconcile_hub(hub, members.keys())
        watched = [(hub, collection_of(object_type.kind)) for object_type in karmada_registry()]
        watched.append((hub, collection_of(Deployment.kind)))
        stack.enter_context(run_on_change(partial(reconcile_hub, hub, members.keys()), watched))
        for name, member in members.items():
            watched = [
                (hub, collection_of(object_type.kind))
                for object_type in (ResourceBinding, Deployment)
            ]
            watched.append((member, collection_of(Deployment.kind)))
            stack.enter_context(run_on_change(WorkApplier(hub, name, member).deliver, watched))
            # The Cluster needs a status before the scheduler starts.
            report_status(hub, name, member)
            watched = [(member, collection_of(object_type.kind)) for object_type in (Node, Pod)]
            stack.enter_context(run_on_change(partial(report_status, hub, name, member), watched))
        yield
