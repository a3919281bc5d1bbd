"""The containers that a mesh or agent would inject into a new pod."""

from collections.abc import Iterable

import msgspec

from moorage.api.core.admission import INJECTORS, Injector
from moorage.api.core.pod import Shape
from moorage.api.core.pod_spec import PodSpec
from moorage.api.core.selecting import Namespace
from moorage.api.meta.objects import Json, Note, read_metadata
from moorage.api.meta.selectors import Labels
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.kinds import Reference

_BY_CONTAINER = {injector.containers[0]: injector for injector in INJECTORS}
_OFF = ("false", "disabled")


class Sidecars:
    """Learns sidecars from the pods in the input, and adds the same ones to new pods."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # This keeps a sample pod with each injector's containers, for each controller and
        # namespace.
        self._examples: dict[tuple[Injector, Reference | str], PodSpec] = {}

    def learn(self, shape: Shape, controllers: list[Reference]) -> None:
        spec = shape.needs.spec
        for container in spec.containers + spec.init_containers:
            # A gateway's proxy is its only container, and is sized for another job.
            if (injector := _BY_CONTAINER.get(container.name)) and spec.containers != (container,):
                self._examples.setdefault((injector, shape.namespace), spec)
                for controller in controllers:
                    self._examples.setdefault((injector, controller), spec)

    def inject(self, pod: Json, typed: PodSpec, marks: Labels, workload: Reference) -> None:
        """Add to `pod` the sidecars that similar pods have.

        `marks` are its labels and annotations.
        """
        own = {container.name for container in typed.containers + typed.init_containers}
        for injector in INJECTORS:
            if injector.containers[0] in own or (typed.host_network and injector.needs_pod_network):
                continue
            asked = _is_on(injector, (marks, self._namespace_settings(workload.namespace)))
            sibling = self._examples.get((injector, workload))
            if asked is False or not (asked or sibling):
                continue
            example = sibling or self._examples.get((injector, workload.namespace))
            if example:
                _copy_containers(example, injector, own, pod["spec"])
                source = "one of its pods" if sibling else "a pod in its namespace"
                text = f"{workload}: new pods get the {injector.name} sidecar that {source} has."
            else:
                text = (
                    f"{workload}: {injector.name} would add a sidecar to its pods. None in the "
                    "input shows its size, so it is not counted."
                )
            self._cluster.note(Note("assumed", text))

    def _namespace_settings(self, name: str) -> Labels:
        stored = self._cluster.table(Namespace).get(("", name))
        if stored is None:
            return {}
        metadata = read_metadata(stored.json)
        return metadata.annotations | metadata.labels


def _is_on(injector: Injector, levels: Iterable[Labels]) -> bool | None:
    """Whether the pod, or else its namespace, turns the injector on. It is None if neither says."""
    for marks in levels:
        for switch in injector.switches:
            if switch in marks:
                return marks[switch] not in _OFF
    return None


def _copy_containers(example: PodSpec, injector: Injector, own: set[str], spec: Json) -> None:
    for field, containers in (
        ("containers", example.containers),
        ("initContainers", example.init_containers),
    ):
        added = [
            container
            for container in containers
            if container.name in set(injector.containers) - own
        ]
        if added:
            spec[field] = [*(spec.get(field) or ()), *msgspec.to_builtins(added)]
