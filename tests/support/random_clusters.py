"""Seeded random clusters that use every filter and most scores."""

import random

from tests.support.builders import HOSTNAME, ZONE, claim, node, patched, pod, volume
from tests.support.plain_rules import PREFERRED, REQUIRED

_APPS = ("web", "db", "cache")
_FEATURE = "RestartAllContainersOnContainerExits"
_ZONES = ("a", "b", "c")
_NAMESPACES = ("default", "default", "default", "other")


class RandomCluster(random.Random):
    def objects(self, *, nodes, running, pending, templates, priorities=(0,)):
        self.node_names = [f"n{index}" for index in range(nodes)]
        kinds = [self._template(priorities) for _ in range(templates)]
        objects = [*map(self._node, self.node_names), *self._storage()]
        for index in range(running):
            state = self.choice([{}] * 6 + [{"terminating": True}, {"phase": "Succeeded"}])
            on = self.choice(self.node_names)
            objects.append(pod(f"old-{index}", on=on, **state, **self.choice(kinds)))
        kind = self.choice(kinds)
        for index in range(pending):
            kind = self.choice(kinds) if self.chance(0.4) else kind
            objects.append(pod(f"new-{index}", **kind))
        return objects

    def chance(self, probability):
        return self.random() < probability

    def _some(self, make, probability):
        return [make() for _ in range(self.choice((1, 1, 2)))] if self.chance(probability) else None

    def _node(self, name):
        effects = ("NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule")
        return node(
            name,
            cpu=self.choice((1, 2, 4)),
            memory=self.choice(("2Gi", "4Gi", "8Gi")),
            pods=self.choice((2, 5, 20)),
            resources={"example.com/gpu": "2"} if self.chance(0.3) else None,
            zone=self.choice((*_ZONES, *_ZONES, None)),
            taints=self._some(lambda: f"team={self.choice('15')}:{self.choice(effects)}", 0.25)
            or (),
            cordoned=self.chance(0.07),
            labels={"size": self.choice(("1", "2", "3", "big", None))},
            status={"declaredFeatures": [_FEATURE]} if self.chance(0.6) else None,
        )

    def _storage(self):
        for name, mode in (("shared", "ReadWriteMany"), ("single", "ReadWriteOncePod")):
            owner = {"claimRef": {"namespace": "default", "name": name}}
            yield volume(name, mode=mode, zone=self.choice(_ZONES), spec=owner)
            done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
            yield patched(claim(name, mode=mode, spec={"volumeName": name}), metadata=done)

    def _template(self, priorities):
        namespace = self.choice(_NAMESPACES)
        has_claim = namespace == "default" and self.chance(0.1)
        spec = {
            "containers": [self._container() | {"ports": self._some(self._port, 0.12) or []}],
            "initContainers": self._some(self._init_container, 0.15),
            "nodeSelector": {ZONE: self.choice(_ZONES)} if self.chance(0.1) else None,
            "tolerations": self._some(self._toleration, 0.4),
            "topologySpreadConstraints": self._some(self._spread, 0.35),
            "affinity": {
                "nodeAffinity": {
                    REQUIRED: (t := self._some(self._node_term, 0.2)) and {"nodeSelectorTerms": t},
                    PREFERRED: self._some(
                        lambda: self._weighted("preference", self._node_term), 0.2
                    ),
                },
                "podAffinity": self._pod_affinity(0.12),
                "podAntiAffinity": self._pod_affinity(0.2),
            },
        }
        return {
            "namespace": namespace,
            "app": self.choice(_APPS),
            "priority": self.choice(priorities),
            "claims": [self.choice(("shared", "single"))] if has_claim else (),
            "spec": spec,
        }

    def _container(self):
        amounts = {
            "cpu": self.choice((None, "0", "100m", "250m", "500m", "1")),
            "memory": self.choice((None, "256Mi", "512Mi", "1Gi")),
            "example.com/gpu": "1" if self.chance(0.07) else None,
        }
        given = {name: value for name, value in amounts.items() if value}
        return {
            "name": "c",
            "image": "c",
            "resources": {self.choice(("requests", "limits")): given},
        }

    def _init_container(self):
        rules = [{"action": "RestartAllContainers"}] if self.chance(0.3) else []
        restart = {"restartPolicy": "Always", "restartPolicyRules": rules}
        return self._container() | (restart if self.chance(0.5) else {})

    def _port(self):
        return {
            "containerPort": 80,
            "hostPort": self.choice((80, 81)),
            "protocol": self.choice(("TCP", "TCP", "UDP")),
            "hostIP": self.choice(("0.0.0.0", "127.0.0.1", "127.0.0.2")),
        }

    def _toleration(self):
        return self.choice(
            [
                {"operator": "Exists"},
                {"key": "team", "value": self.choice("15")},
                {"key": "team", "operator": self.choice(("Gt", "Lt")), "value": self.choice("13")},
                {"key": "team", "operator": "Exists", "effect": "NoSchedule"},
            ]
        )

    def _node_term(self):
        if self.chance(0.2):
            operator, name = self.choice(("In", "NotIn")), self.choice(self.node_names)
            return {
                "matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]
            }
        operator = self.choice(("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"))
        values = [] if "Exist" in operator else [self.choice("123")]
        return {"matchExpressions": [{"key": "size", "operator": operator, "values": values}]}

    def _selector(self):
        operator = self.choice(("In", "NotIn"))
        expression = {"key": "app", "operator": operator, "values": self.sample(_APPS, 2)}
        plain = {"matchLabels": {"app": self.choice(_APPS)}}
        selector = self.choice([plain] * 5 + [{"matchExpressions": [expression]}, {}, None])
        return {} if selector is None else {"labelSelector": selector}

    def _pod_term(self):
        scope = self.choice([{}] * 4 + [{"namespaces": ["other"]}, {"namespaceSelector": {}}])
        return {"topologyKey": self.choice((HOSTNAME, ZONE))} | scope | self._selector()

    def _pod_affinity(self, probability):
        return {
            REQUIRED: self._some(self._pod_term, probability),
            PREFERRED: self._some(lambda: self._weighted("podAffinityTerm", self._pod_term), 0.15),
        }

    def _weighted(self, field, make):
        return {"weight": self.randint(1, 100), field: make()}

    def _spread(self):
        is_hard = self.chance(0.6)
        return {
            "topologyKey": self.choice((HOSTNAME, ZONE, "size")),
            "maxSkew": self.choice((1, 1, 2)),
            "whenUnsatisfiable": "DoNotSchedule" if is_hard else "ScheduleAnyway",
            "nodeAffinityPolicy": self.choice(("Honor", "Ignore")),
            "nodeTaintsPolicy": self.choice(("Honor", "Ignore")),
            **({"minDomains": 4} if is_hard and self.chance(0.2) else {}),
            **self._selector(),
        }
