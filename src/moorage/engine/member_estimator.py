"""Measure the exact room of a member cluster with that cluster's own engine."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.api.core.pod import Pod, Shape
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.selecting import SelectsPods
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.meta.objects import Deleted, Event, Json
from moorage.api.meta.quantity import PODS
from moorage.engine.capacity import PodsAhead
from moorage.engine.engine import Engine
from moorage.engine.gang_room import as_lone_pod, in_each_domain
from moorage.fleet.gangs import WorkloadKey, workload_of_binding


class _Expected(NamedTuple):
    binding: ResourceBinding
    replicas: int  # A set of components counts as all its pods.
    awaited: bool


class AccurateEstimator:
    """Tells the fleet's scheduler how many more replicas fit in one member.

    Show it every event that the engine is shown. It only reads the engine, which may be one that
    serves no scheduler name and so writes nothing.
    """

    def __init__(self, engine: Engine, model_of: Callable[[ResourceBinding], Pod]) -> None:
        self._engine, self._model_of = engine, model_of
        self._pods: dict[str, Pod] = {}  # These run, or are yet to. The key is the uid.
        self._unbound: dict[str, Pod] = {}
        self._by_workload: dict[WorkloadKey, dict[str, Pod]] = {}
        self._expected: dict[WorkloadKey, _Expected] = {}
        self._short: dict[WorkloadKey, int] = {}  # So many assigned replicas have no pod yet.

    def observe(self, events: Iterable[Event]) -> bool:
        """Take in the events, and say whether they may have made room."""
        has_grown = False
        for event in events:
            item = event.last if isinstance(event, Deleted) else event
            if isinstance(item, Pod):
                is_gone = item is not event or item.finished
                before = self._pods.get(item.uid)
                has_grown |= is_gone or (before is not None and before.shape is not item.shape)
                self._see(item, is_active=not (is_gone or item.terminating))
            else:
                has_grown |= not isinstance(item, SelectsPods)
        return has_grown

    def expect(self, binding: ResourceBinding, replicas: int, *, awaited: bool = True) -> bool:
        key = workload_of_binding(binding)
        if replicas:
            self._expected[key] = _Expected(
                binding, replicas * binding.requests.get(PODS, 1), awaited
            )
        elif self._expected.pop(key, None) is None:
            return False
        before = self._short.get(key, 0)
        self._recount(key)
        return self._short.get(key, 0) < before

    def max_available_replicas(self, binding: ResourceBinding) -> int:
        key = workload_of_binding(binding)
        if binding.components:
            return self._max_available_sets(binding, self._ahead(key, None))
        model = self._model(binding)
        ahead, surplus = self._ahead(key, model), self._surplus(key, model)
        spare = partial(self._engine.inspect.spare_replicas, wanted=binding.replicas, ahead=ahead)
        if not binding.topology_key:
            return spare(model, surplus=surplus)
        domains = self._engine.inspect.domains(binding.topology_key, self._model_of(binding))
        return max(map(spare, in_each_domain(model, binding.topology_key, domains)), default=0)

    def ample_replicas(self, binding: ResourceBinding) -> int | None:
        inspector = self._engine.inspect
        if binding.components or binding.topology_key or not inspector.pools:
            return None
        key, model = workload_of_binding(binding), self._model(binding)
        if self._surplus(key, model):
            return None
        return inspector.ample_replicas(model, binding.replicas, self._ahead(key, model))

    def sample_of(self, binding: ResourceBinding) -> Pod | None:
        """Return the workload's pod that was seen last."""
        own = self._by_workload.get(workload_of_binding(binding))
        return next(reversed(own.values())) if own else None

    def has_unbound_pods(self, binding: ResourceBinding) -> bool:
        own = self._by_workload.get(workload_of_binding(binding), {})
        return not all(pod.node for pod in own.values())

    def _surplus(self, key: WorkloadKey, model: Pod) -> list[Pod]:
        """Return the pods that run beyond the assignment, as in a cluster that joins with them."""
        requests = model.shape.needs.requests
        own = self._by_workload.get(key, {}).values()
        running = [pod for pod in own if pod.node and pod.shape.needs.requests == requests]
        return running[self._expected[key].replicas if key in self._expected else 0 :]

    def _max_available_sets(self, binding: ResourceBinding, ahead: list[PodsAhead]) -> int:
        """Place the components in turn. The count is 0 unless one whole set fits."""
        counts = []
        for model, replicas in self._components(binding):
            spare = self._engine.inspect.spare_replicas(model, replicas, ahead, ())
            counts.append(spare // replicas)
            ahead = [*ahead, PodsAhead(model, replicas, is_promised=True)]
        return min(counts, default=1)

    def _components(self, binding: ResourceBinding) -> list[tuple[Pod, int]]:
        """Return a pod like each component's, with its number, in the order of their making."""
        models = []
        for part in binding.components:
            # With a name of its own, it is not sized by the workload's template or its other pods.
            name = f"{binding.resource.name}.{part.name}"
            resource = replace(binding.resource, name=name)
            alone = replace(binding, name=name, resource=resource, pod_spec=part.needs.pod_spec)
            if part.replicas:
                models.append((self._model_of(alone), part.replicas))
        return models

    def _ahead(self, own: WorkloadKey, model: Pod | None) -> list[PodsAhead]:
        """Return the pods that wait, and those that assigned replicas are still to get."""
        ahead = self._waiting(own, model)
        for key, missing in self._short.items():
            binding, is_promised = self._expected[key].binding, self._was_promised_room(key)
            for pod, most in self._components(binding) or [(self._model(binding), missing)]:
                ahead.append(PodsAhead(pod, min(most, missing), is_promised))
                missing -= min(most, missing)
        return ahead

    def _was_promised_room(self, key: WorkloadKey) -> bool:
        """Say whether the workload was assigned here by a strategy that looks for room."""
        placement = self._expected[key].binding.placement if key in self._expected else None
        return placement is not None and placement.checks_room

    def _waiting(self, own: WorkloadKey, model: Pod | None) -> list[PodsAhead]:
        """Return the unbound pods that will take room, in groups of equal ones.

        The workload's own pods count as copies of its model. Otherwise, room that they cannot use
        would never run out.
        """
        samples: dict[tuple[Shape, bool], Pod] = {}
        counts: Counter[tuple[Shape, bool]] = Counter()
        for pod in self._unbound.values():
            key = workload_of_pod(pod)
            is_coming = key in self._expected or not pod.shape.needs.spec.scheduling_gates
            # A gang that was refused holds nothing, so it keeps no room from others.
            is_coming &= not (pod.shape.gang and pod.condition) or key in self._expected
            if is_coming and not self._engine.has_placed(pod):
                sample = model if model and key == own else pod
                group = sample.shape, key != own and self._was_promised_room(key)
                samples.setdefault(group, sample)
                counts[group] += 1
        return [
            PodsAhead(as_lone_pod(pod), counts[group], group[1]) for group, pod in samples.items()
        ]

    def _model(self, binding: ResourceBinding) -> Pod:
        """Return a pod like the binding's replicas, with the owners of a real one if there is one.

        A reservation may know its owners by their controller, which only a real pod names.
        """
        model, sample = as_lone_pod(self._model_of(binding)), self.sample_of(binding)
        if sample is None:
            return model
        return replace(model, shape=replace(model.shape, owners=sample.shape.owners))

    def _see(self, pod: Pod, is_active: bool) -> None:
        if before := self._pods.pop(pod.uid, None):
            self._unbound.pop(pod.uid, None)
            key = workload_of_pod(before)
            del self._by_workload[key][pod.uid]
            if not self._by_workload[key]:
                del self._by_workload[key]
            self._recount(key)
        if is_active:
            key = workload_of_pod(pod)
            self._pods[pod.uid] = self._by_workload.setdefault(key, {})[pod.uid] = pod
            if not pod.node:
                self._unbound[pod.uid] = pod
            self._recount(key)

    def _recount(self, key: WorkloadKey) -> None:
        expected = self._expected.get(key)
        awaited = expected.replicas if expected and expected.awaited else 0
        short = awaited - len(self._by_workload.get(key, ()))
        if short > 0:
            self._short[key] = short
        else:
            self._short.pop(key, None)


def workload_of_pod(pod: Pod) -> WorkloadKey:
    controller = pod.shape.controller
    if controller is None:
        return pod.kind.name, pod.namespace, pod.name
    if controller.kind == "ReplicaSet":
        for workload_type, label in HASH_LABELS.items():
            if label in pod.shape.labels:
                return workload_type.kind.name, pod.namespace, controller.name.rpartition("-")[0]
    return controller.kind, pod.namespace, controller.name


def model_pod(parser: PodParser, binding: ResourceBinding, template: Json | None) -> Pod:
    """Build a pod like the workload's next one.

    Without the workload's template, only its requests and its choice of nodes are known.
    """
    template = template or {"spec": binding.pod_spec}
    metadata = (template.get("metadata") or {}) | {"name": f"{binding.resource.name}-next"}
    # Ephemeral volumes are left out, on the assumption that they can be provisioned.
    volumes = template["spec"].get("volumes") or ()
    spec = template["spec"] | {"volumes": [item for item in volumes if "ephemeral" not in item]}
    pod = {"metadata": metadata | {"namespace": binding.namespace}, "spec": spec}
    return parser.parse(Raw(msgspec.json.encode(pod)), binding.namespace)
