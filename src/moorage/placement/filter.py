"""Define "fits" once, by every plugin's checks in the order that kube-scheduler reports them."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from moorage.api.core.pod import Shape
from moorage.api.meta.quantity import PODS
from moorage.api.reasons import FilterReason, FilterRule
from moorage.api.wording import some
from moorage.ledger.arrays import Mask, Rows, as_rows
from moorage.ledger.ledger import Ledger
from moorage.ledger.topology import ShapePods
from moorage.placement.framework import Check, Diagnosis, IncomingPod, Rejection, UnplaceableError
from moorage.placement.plugins import (
    dynamic_resources,
    gang_topology,
    inter_pod_affinity,
    node_affinity,
    node_declared_features,
    node_ports,
    pod_topology_spread,
    taint_toleration,
    volume_binding,
)
from moorage.placement.plugins.node_resources import Credit, Demand, describe_shortage

if TYPE_CHECKING:
    from moorage.placement.plugins.device_filter import DeviceFilter

# These read only the nodes, so pods with equal selectors and tolerations share their result.
_STATIC = (taint_toleration.checks, node_affinity.checks)
_BEFORE_RESOURCES = (gang_topology.checks, node_ports.checks)
_AFTER_RESOURCES = (
    volume_binding.restrictions,
    volume_binding.checks,
    pod_topology_spread.checks,
    inter_pod_affinity.checks,
    node_declared_features.checks,
)


class _Allowed:
    """The nodes that pass the checks of labels and taints."""

    def __init__(self, rows: Rows, checks: Iterable[Check], table_size: int) -> None:
        self.rows = _passing(rows, checks)
        self._table_size = table_size

    @cached_property
    def mask(self) -> Mask:
        mask = np.zeros(self._table_size, dtype=np.bool_)
        mask[self.rows] = True
        return mask

    def __contains__(self, row: int) -> bool:
        return bool(self.mask[row])


class Fit:
    """Runs the filters for pods of one shape. It is valid until a node changes."""

    def __init__(self, incoming: IncomingPod, extra: Sequence[Check] = ()) -> None:
        self.incoming = incoming
        self.demand = Demand(incoming)
        self.blocker = incoming.shape.problem  # If set, it says why no node can take the pod.
        self._before: list[Check] = []
        self._after: list[Check] = []
        self._named: Rows | None = None
        self.devices: DeviceFilter | None = None  # Its checks come last.
        try:
            self._named = self._named_rows()
            self._before = [check for rule in _BEFORE_RESOURCES for check in rule(incoming)]
            self._after = [check for rule in _AFTER_RESOURCES for check in rule(incoming)]
            if devices := dynamic_resources.filter_for(incoming):
                self.devices = devices
                self._after += devices.checks
        except UnplaceableError as error:
            self.blocker = self.blocker or str(error)
        self._before += extra
        self._dynamic = self._before + self._after
        self.allowed = self._allowed()

    @property
    def needs_only_room(self) -> bool:
        """Whether an allowed node takes the pod exactly when it has the resources."""
        return not self._dynamic

    @property
    def needs_only_room_and_devices(self) -> bool:
        return len(self._dynamic) == (len(self.devices.checks) if self.devices else 0)

    def feasible(self, rows: Rows) -> Rows:
        """Return those of these allowed nodes that take the pod now."""
        return _passing(rows[self.demand.fits(rows)], self._dynamic)

    def feasible_given_room(self, rows: Rows, but_for: FilterRule | None = None) -> Rows:
        """Return those of these allowed nodes that would take the pod if they had the resources."""
        return _passing(rows, [check for check in self._dynamic if check.rule is not but_for])

    def counted_pods(self) -> list[ShapePods] | None:
        """Return the only pods that matter for more than their room, or None if any pod may."""
        counted: list[ShapePods] = []
        for check in self._dynamic:
            if check.counts is None:
                return None
            for counts in check.counts:
                counted += counts.members
        return counted

    def admits(self, row: int, credit: Credit | None = None) -> bool:
        """Say whether a node takes the pod now. `credit` is what a reservation adds to its room."""
        return not self.demand.lacking_on(row, credit) and self.admits_given_room(row)

    def admits_given_room(self, row: int) -> bool:
        if row not in self.allowed:
            return False
        return not self._dynamic or len(_passing(as_rows([row]), self._dynamic)) > 0

    def still_admits(self, row: int) -> bool:
        """Say whether a node that has just arrived takes a pod that was packed for it.

        Rules about other pods are not checked again.
        """
        ledger, shape = self.incoming.ledger, self.incoming.shape
        if row not in self.allowed or self.demand.lacking_on(row):
            return False
        checks = [*self._before, *node_declared_features.checks(self.incoming)]
        checks += self.devices.checks if self.devices else ()
        passes = not checks or len(_passing(as_rows([row]), checks)) > 0
        return passes and (not shape.claims or volume_binding.volumes_allow(ledger, shape, row))

    def diagnose(self, rows: Rows | None = None, *, given_room: bool = False) -> Diagnosis:
        """Count each node under the first check that refuses it."""
        if self.blocker:
            return Diagnosis(remarks=[self.blocker])
        diagnosis = Diagnosis()
        preemptible = [diagnosis.preemptible]

        def apply(rows: Rows, checks: Iterable[Check]) -> Rows:
            for check in checks:
                passing = check.passes(rows)
                refused = rows[~passing]
                diagnosis.reasons[FilterReason(check.rule, check.key)] += len(refused)
                diagnosis.refused.append((check, refused))
                if check.rule.preemption_may_help:
                    preemptible.append(refused)
                rows = rows[passing]
            return rows

        rows = self.incoming.ledger.nodes.rows if rows is None else rows
        if (named := self._named) is not None:
            rows = apply(rows, [node_affinity.name_check(named)])
        rows = apply(rows, _static_checks(self.incoming) + self._before)
        if not given_room:
            diagnosis.checked_for_room = rows
            diagnosis.reasons.update(dict(self.demand.shortages(rows)))
            fits = self.demand.fits(rows)
            preemptible.append(rows[~fits & self.demand.fits_when_empty(rows)])
            rows = rows[fits]
        apply(rows, self._after)
        diagnosis.preemptible = np.concatenate(preemptible)
        if self.devices:
            self.devices.complete(diagnosis)
        diagnosis.reasons = +diagnosis.reasons
        return diagnosis

    def reservations_in_the_way(self, diagnosis: Diagnosis) -> list[str]:
        """Return a remark on the nodes that lack only room which is reserved for other pods."""
        holds_on, demand = self.incoming.ledger.holds_on, self.demand
        if not holds_on:
            return []
        rows, own = diagnosis.checked_for_room, set(self.incoming.matched_holds)
        rows = self.feasible_given_room(rows[demand.fits_with_reserved(rows) & ~demand.fits(rows)])
        node_count, names = 0, set[str]()
        for row in rows.tolist():
            lacking = demand.lacking_on(row)
            in_the_way = [
                hold.reservation.name
                for hold in holds_on.get(row, {}).values()
                if hold not in own and (PODS in lacking or any(map(hold.idle().get, lacking)))
            ]
            node_count += bool(in_the_way)
            names.update(in_the_way)
        reason = FilterReason(FilterRule.RESERVED_FOR_OTHERS, some(sorted(names), most=1))
        return [f"{node_count} {reason}"] if names else []

    def describe(self, diagnosis: Diagnosis) -> list[Rejection]:
        """Let each plugin describe its reasons in a diagnosis. The commonest comes first."""
        incoming, rejections = self.incoming, []
        for reason, count in (+diagnosis.reasons).most_common():
            rule, detail, shortfall = reason.rule, "", None
            if rule is FilterRule.RESOURCES:
                rows = diagnosis.checked_for_room
                detail, shortfall = describe_shortage(incoming, rows, reason.key)
            elif refused := [
                (check, rows)
                for check, rows in diagnosis.refused
                if check.rule is rule and check.key in ("", reason.key)
            ]:
                checks, parts = zip(*refused, strict=True)
                detail = checks[0].describe(incoming, np.concatenate(parts))
            rejections.append(Rejection(reason, count, detail, shortfall))
        return rejections

    def _named_rows(self) -> Rows | None:
        """Return the only nodes that the pod's affinity names, or None if it may use others."""
        nodes = self.incoming.ledger.nodes
        names = node_affinity.named_nodes(self.incoming.shape.needs.nodes)
        if names is None:
            return None
        return as_rows([nodes.row_of[name] for name in sorted(names) if nodes.get(name)])

    def _allowed(self) -> _Allowed:
        size = len(self.incoming.ledger.nodes.nodes)
        if self.blocker:
            return _Allowed(as_rows([]), (), size)
        if self._named is not None:
            return _Allowed(self._named, _static_checks(self.incoming), size)
        return allowed_nodes(self.incoming)


def allowed_nodes(incoming: IncomingPod) -> _Allowed:
    """Return the nodes whose labels and taints suit the pod, without the cost of a whole `Fit`."""
    nodes, shape = incoming.ledger.nodes, incoming.shape
    key = "allowed", shape.needs.nodes, shape.needs.tolerations, shape.is_daemon_or_static
    return nodes.cached(
        key, lambda: _Allowed(nodes.rows, _static_checks(incoming), len(nodes.nodes))
    )


def _static_checks(incoming: IncomingPod) -> list[Check]:
    return [check for rule in _STATIC for check in rule(incoming)]


def cluster_facts(ledger: Ledger, shape: Shape) -> Hashable:
    """Return what the filters learn from existing nodes about the new ones that suit a pod."""
    if not shape.needs.features:
        return None
    return node_declared_features.pools_lacking(IncomingPod(ledger, shape))


def _passing(rows: Rows, checks: Iterable[Check]) -> Rows:
    for check in checks:
        if not len(rows):
            break
        rows = rows[check.passes(rows)]
    return rows
