"""One member's objects in an engine that decides nothing, as a gauge of its room."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.core.storage import PersistentVolumeClaim
from moorage.api.errors import FieldError
from moorage.api.events import Event
from moorage.api.karmada.bindings import Binding
from moorage.api.meta.documents import Json
from moorage.engine import Engine, Settings
from moorage.engine.member_estimator import AccurateEstimator
from moorage.fleet.models import model_pod
from moorage.kube.client import Client
from moorage.kube.duties import cluster_watches
from moorage.kube.fleet.templates import Templates
from moorage.kube.lenient import LenientParser, Report
from moorage.placement.select import Strategy


class Mirror:
    """It calls `notify` whenever anything changes."""

    def __init__(
        self,
        client: Client,
        strategy: Strategy,
        templates: Templates,
        report: Report,
        notify: Callable[[], None],
    ) -> None:
        settings = Settings(strategy=strategy, scheduler_names=frozenset(), provisioner="full")
        self._engine = Engine(settings)
        self._member = AccurateEstimator(self._engine, self._model_of)
        self._parser = LenientParser(report)
        self._templates, self._notify = templates, notify
        self.watches = cluster_watches(client, self._parser, self._observe, of_pools=True)
        for watch in self.watches:
            watch.is_quiet = True  # One outage is worth one record, not one for each kind.
        self._claims = next(
            each.objects for each in self.watches if each.kind == PersistentVolumeClaim.kind
        )
        self.stale_since = time.monotonic()  # Infinite while every watch is current.
        self._has_grown = False

    @property
    def failure(self) -> str:
        failures = (f"{each.kind.name}: {each.failure}" for each in self.watches if each.failure)
        return next(failures, "")

    def take_growth(self) -> bool:
        """Whether room may have grown since the last call."""
        has_grown, self._has_grown = self._has_grown, False
        return has_grown

    def keep_up(self) -> None:
        self._engine.keep_up(time.time())

    def expect(self, binding: Binding, replicas: int, *, awaited: bool = True) -> bool:
        return self._member.expect(binding, replicas, awaited=awaited)

    def room(self, binding: Binding) -> int:
        self.keep_up()
        try:
            return self._member.room(binding)
        except FieldError:  # Not even its binding describes a pod that a member would accept.
            return 0

    def _observe(self, events: list[Event]) -> None:
        self._engine.observe(events)
        self._has_grown |= self._member.observe(events)
        if all(watch.current for watch in self.watches):
            self.stale_since = math.inf
        else:
            self.stale_since = min(self.stale_since, time.monotonic())
        self._notify()

    def _model_of(self, binding: Binding) -> Pod:
        model = self._as_written(binding)
        running = self._member.sample_of(binding)
        if running is None:
            return model
        # Overrides, limit ranges and sidecars show only in the pods that the member has admitted.
        needs, admitted = model.shape.needs, running.shape.needs.requests
        larger = {name: n for name, n in admitted.items() if n > needs.requests.get(name, 0)}
        if not larger:
            return model
        needs = replace(needs, requests={**needs.requests, **larger})
        return replace(model, shape=replace(model.shape, needs=needs))

    def _as_written(self, binding: Binding) -> Pod:
        if template := self._templates.of(binding):
            spec = template["spec"]
            volumes = spec.get("volumes") or ()
            spec["volumes"] = [each for each in volumes if self._is_there(each, binding.namespace)]
            with suppress(FieldError):
                return model_pod(self._parser.pods, binding, template)
        return model_pod(self._parser.pods, binding, None)

    def _is_there(self, volume: Json, namespace: str) -> bool:
        """A claim that the member lacks may come with the workload, so it is passed over."""
        claim = volume.get("persistentVolumeClaim")
        return (
            (namespace, claim["claimName"]) in self._claims if claim else "ephemeral" not in volume
        )
