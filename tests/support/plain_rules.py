"""kube-scheduler's filters and scores, written the slow and obvious way over plain JSON.

This shares no code with the product, so that tests can hold the fast path against it.
"""

import math
from collections import Counter

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"
SPREAD = "node(s) didn't match pod topology spread constraints"


def dig(value, *path, default=None):
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return default if value is None else value


def name_of(item):
    return item["metadata"]["name"]


def labels_of(item):
    return dig(item, "metadata", "labels", default={})


def amount(resource, text):
    text = str(text)
    for suffix, scale in (("Mi", 2**20), ("Gi", 2**30), ("m", 1)):
        if text.endswith(suffix):
            return int(text.removesuffix(suffix)) * scale
    return int(text) * (1000 if resource == "cpu" else 1)


def requests_of(pod, stand_ins=None):
    def of(container):
        resources = container.get("resources", {})
        given = resources.get("limits", {}) | resources.get("requests", {})
        return Counter((stand_ins or {}) | {key: amount(key, text) for key, text in given.items()})

    sidecars, peak = Counter(), Counter()
    for container in pod["spec"].get("initContainers", []):
        peak |= sidecars + of(container)
        if container.get("restartPolicy") == "Always":
            sidecars += of(container)
    return peak | sum(map(of, pod["spec"]["containers"]), sidecars)


def allocatable(node, resource):
    return amount(resource, node["status"]["allocatable"].get(resource, 0))


def meets(expression, labels):
    value, values = labels.get(expression["key"]), expression.get("values", [])
    if expression["operator"] in ("Gt", "Lt"):
        sign = 1 if expression["operator"] == "Gt" else -1
        return value is not None and value.isdigit() and sign * (int(value) - int(values[0])) > 0
    return {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }[expression["operator"]]


def selects(selector, labels):
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(meets(expression, labels) for expression in selector.get("matchExpressions", []))
    )


def matches_node_term(term, node):
    on_labels, on_name = term.get("matchExpressions", []), term.get("matchFields", [])
    return (
        bool(on_labels or on_name)
        and all(meets(expression, labels_of(node)) for expression in on_labels)
        and all(meets(expression, {"metadata.name": name_of(node)}) for expression in on_name)
    )


def node_terms(pod):
    return dig(pod, "spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms", default=[])


def wants_node(pod, node):
    terms = node_terms(pod)
    return pod["spec"].get("nodeSelector", {}).items() <= labels_of(node).items() and (
        not terms or any(matches_node_term(term, node) for term in terms)
    )


def takes_value(toleration, taint):
    if toleration.get("operator") in ("Gt", "Lt"):
        return meets(
            toleration | {"values": [toleration["value"]]}, {taint["key"]: taint.get("value")}
        )
    return toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value")


def tolerates(pod, taint):
    return any(
        toleration.get("key", taint["key"]) == taint["key"]
        and toleration.get("effect", taint["effect"]) == taint["effect"]
        and takes_value(toleration, taint)
        for toleration in pod["spec"].get("tolerations", [])
    )


def untolerated(pod, node, *effects):
    taints = dig(node, "spec", "taints", default=[])
    return [taint for taint in taints if taint["effect"] in effects and not tolerates(pod, taint)]


def ports_of(pod):
    return [
        (port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP", "0.0.0.0"))
        for container in pod["spec"]["containers"]
        for port in container.get("ports", [])
    ]


def pod_terms(pod, kind, strength):
    return dig(pod, "spec", "affinity", kind, strength, default=[])


def term_selects(term, carrier, pod):
    namespace, picker = pod["metadata"]["namespace"], term.get("namespaceSelector")
    listed = term.get("namespaces", [carrier["metadata"]["namespace"]] if picker is None else [])
    in_scope = namespace in listed or selects(picker, {"kubernetes.io/metadata.name": namespace})
    return in_scope and selects(term.get("labelSelector"), labels_of(pod))


class PlainCluster:
    def __init__(self, objects):
        self.nodes = {name_of(item): item for item in objects if item["kind"] == "Node"}
        self.volumes = {
            name_of(item): item for item in objects if item["kind"] == "PersistentVolume"
        }
        self.claims = {
            name_of(item): item for item in objects if item["kind"] == "PersistentVolumeClaim"
        }
        self.running = [
            item
            for item in objects
            if item["kind"] == "Pod"
            and dig(item, "spec", "nodeName") in self.nodes
            and dig(item, "status", "phase") not in ("Succeeded", "Failed")
        ]

    def feasible(self, pod):
        return [name for name, node in self.nodes.items() if not self.refusals(pod, node)]

    def message(self, pod):
        counts = Counter(why for node in self.nodes.values() for why in self.refusals(pod, node))
        reasons = ", ".join(sorted(f"{count} {why}" for why, count in counts.items()))
        return f"0/{len(self.nodes)} nodes are available: {reasons}."

    def refusals(self, pod, node):
        rules = self._node, self._ports, self._room, self._volumes, self._spread, self._pods
        for rule in (*rules, self._features):
            if reasons := rule(pod, node):
                return [reasons] if isinstance(reasons, str) else reasons
        return []

    def totals(self, pod):
        """Return the weighted score of each feasible node."""
        nodes = [self.nodes[name] for name in self.feasible(pod)]
        preferences = dig(pod, "spec", "affinity", "nodeAffinity", PREFERRED, default=[])
        taints = [len(untolerated(pod, node, "PreferNoSchedule")) for node in nodes]
        liking = [
            sum(
                term["weight"]
                for term in preferences
                if matches_node_term(term["preference"], node)
            )
            for node in nodes
        ]
        pull = [self._pull(pod, node) for node in nodes]
        crowding = self._crowding(pod, nodes)
        totals = {}
        for index, node in enumerate(nodes):
            total = self._resource_points(pod, node)
            total += 3 * (100 - 100 * taints[index] // (max(taints) or 1))
            total += 2 * (100 * liking[index] // (max(liking) or 1))
            total += 2 * int(100 * ((pull[index] - min(pull)) / (max(pull) - min(pull) or 1)))
            if name_of(node) in crowding:
                most, least = max(crowding.values()), min(crowding.values())
                total += 2 * (
                    100 * (most + least - crowding[name_of(node)]) // most if most else 100
                )
            totals[name_of(node)] = total
        return totals

    def _on(self, node):
        return [other for other in self.running if other["spec"]["nodeName"] == name_of(node)]

    def _near(self, node, key):
        here = labels_of(node).get(key)
        return [other for other in self.running if here and self._label(other, key) == here]

    def _label(self, pod, key):
        return labels_of(self.nodes[pod["spec"]["nodeName"]]).get(key)

    def _node(self, pod, node):
        named = [dig(term, "matchFields", default=[{}])[0] for term in node_terms(pod)]
        names_nodes = named and all(field.get("operator") == "In" for field in named)
        if names_nodes and not any(name_of(node) in field["values"] for field in named):
            return "node(s) didn't satisfy plugin(s) [NodeAffinity]"
        cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
        if dig(node, "spec", "unschedulable") and not tolerates(pod, cordon):
            return "node(s) were unschedulable"
        if untolerated(pod, node, "NoSchedule", "NoExecute"):
            return "node(s) had untolerated taint(s)"
        return not wants_node(pod, node) and "node(s) didn't match Pod's node affinity/selector"

    def _features(self, pod, node):
        containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
        rules = [rule for one in containers for rule in one.get("restartPolicyRules", [])]
        restarts_all = any(rule["action"] == "RestartAllContainers" for rule in rules)
        declared = dig(node, "status", "declaredFeatures", default=[])
        lacks_it = restarts_all and "RestartAllContainersOnContainerExits" not in declared
        return lacks_it and "node(s) didn't match Pod's required features"

    def _ports(self, pod, node):
        clash = any(
            mine[:2] == theirs[:2] and (mine[2] == theirs[2] or "0.0.0.0" in (mine[2], theirs[2]))
            for other in self._on(node)
            for theirs in ports_of(other)
            for mine in ports_of(pod)
        )
        return clash and "node(s) didn't have free ports for the requested pod ports"

    def _room(self, pod, node):
        used = sum(map(requests_of, self._on(node)), Counter())
        full = len(self._on(node)) >= allocatable(node, "pods")
        return ["Too many pods"] * full + [
            f"Insufficient {resource}"
            for resource, asked in requests_of(pod).items()
            if used[resource] + asked > allocatable(node, resource)
        ]

    def _volumes(self, pod, node):
        def claims_of(pod):
            return [
                source["persistentVolumeClaim"]["claimName"]
                for source in pod["spec"].get("volumes", [])
            ]

        in_use = {name for other in self.running for name in claims_of(other)}
        for name in in_use.intersection(claims_of(pod)):
            if "ReadWriteOncePod" in self.claims[name]["spec"]["accessModes"]:
                return (
                    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod "
                    "access mode already in-use by another pod"
                )
        for name in claims_of(pod):
            volume = self.volumes[self.claims[name]["spec"]["volumeName"]]
            terms = dig(volume, "spec", "nodeAffinity", "required", "nodeSelectorTerms")
            if terms and not any(matches_node_term(term, node) for term in terms):
                return "node(s) didn't match PersistentVolume's node affinity"
        return None

    def _constraints(self, pod, when):
        constraints = pod["spec"].get("topologySpreadConstraints", [])
        return [constraint for constraint in constraints if constraint["whenUnsatisfiable"] == when]

    def _counted(self, pod, constraint, node):
        selector = constraint.get("labelSelector")
        return sum(
            bool(selector)
            and selects(selector, labels_of(other))
            and other["metadata"]["namespace"] == pod["metadata"]["namespace"]
            and "deletionTimestamp" not in other["metadata"]
            for other in self._on(node)
        )

    def _domain_counts(self, pod, constraint, siblings):
        counts = Counter()
        for node in self.nodes.values():
            if (
                all(sibling["topologyKey"] in labels_of(node) for sibling in siblings)
                and (constraint.get("nodeAffinityPolicy") == "Ignore" or wants_node(pod, node))
                and not (
                    constraint.get("nodeTaintsPolicy") == "Honor"
                    and untolerated(pod, node, "NoSchedule", "NoExecute")
                )
            ):
                domain = labels_of(node)[constraint["topologyKey"]]
                counts[domain] += self._counted(pod, constraint, node)
        return counts

    def _spread(self, pod, node):
        constraints = self._constraints(pod, "DoNotSchedule")
        for constraint in constraints:
            if constraint["topologyKey"] not in labels_of(node):
                return f"{SPREAD} (missing required label)"
            counts = self._domain_counts(pod, constraint, constraints)
            fewest = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
            itself = selects(constraint.get("labelSelector"), labels_of(pod))
            if (
                counts[labels_of(node)[constraint["topologyKey"]]] + itself - fewest
                > constraint["maxSkew"]
            ):
                return SPREAD
        return None

    def _pods(self, pod, node):
        terms = pod_terms(pod, "podAffinity", REQUIRED)
        keys = [term["topologyKey"] for term in terms]

        def is_friend(other):
            return all(term_selects(term, pod, other) for term in terms)

        has_friends = any(
            is_friend(other) and self._label(other, key) for other in self.running for key in keys
        )
        if not all(key in labels_of(node) for key in keys) or not (
            all(any(map(is_friend, self._near(node, key))) for key in keys)
            or (is_friend(pod) and not has_friends)
        ):
            return "node(s) didn't match pod affinity rules"
        for term in pod_terms(pod, "podAntiAffinity", REQUIRED):
            if any(
                term_selects(term, pod, other) for other in self._near(node, term["topologyKey"])
            ):
                return "node(s) didn't match pod anti-affinity rules"
        for other in self.running:
            for term in pod_terms(other, "podAntiAffinity", REQUIRED):
                if term_selects(term, other, pod) and self._shares(other, node, term):
                    return "node(s) didn't satisfy existing pods anti-affinity rules"
        return None

    def _shares(self, other, node, term):
        here = labels_of(node).get(term["topologyKey"])
        return here is not None and self._label(other, term["topologyKey"]) == here

    def _pull(self, pod, node):
        def preferred(carrier):
            return [
                (sign * entry["weight"], entry["podAffinityTerm"])
                for sign, kind in ((1, "podAffinity"), (-1, "podAntiAffinity"))
                for entry in pod_terms(carrier, kind, PREFERRED)
            ]

        total = 0
        for other in self.running:
            theirs = preferred(other) + [
                (1, term) for term in pod_terms(other, "podAffinity", REQUIRED)
            ]
            for carrier, target, weighted in ((pod, other, preferred(pod)), (other, pod, theirs)):
                for weight, term in weighted:
                    if term_selects(term, carrier, target) and self._shares(other, node, term):
                        total += weight
        return total

    def _crowding(self, pod, nodes):
        constraints = self._constraints(pod, "ScheduleAnyway")
        nodes = [
            node
            for node in nodes
            if all(constraint["topologyKey"] in labels_of(node) for constraint in constraints)
        ]
        sums = Counter()
        for constraint in constraints:
            key, counts = (
                constraint["topologyKey"],
                self._domain_counts(pod, constraint, constraints),
            )
            domains = len({labels_of(node)[key] for node in nodes})
            for node in nodes:
                here = counts[labels_of(node)[key]]
                count = self._counted(pod, constraint, node) if key == HOSTNAME else here
                sums[name_of(node)] += count * math.log(domains + 2) + (constraint["maxSkew"] - 1)
        return {name: math.floor(total + 0.5) for name, total in sums.items()}

    def _resource_points(self, pod, node):
        together, both = [*self._on(node), pod], ("cpu", "memory")
        stand_ins = {"cpu": 100, "memory": 200 * 2**20}
        scored = sum((requests_of(other, stand_ins) for other in together), Counter())
        true = sum(map(requests_of, together), Counter())
        sizes = {name: allocatable(node, name) for name in both}
        points = sum(100 * max(0, size - scored[name]) // size for name, size in sizes.items()) // 2
        if any(requests_of(pod)[name] for name in both):
            cpu, memory = (min(1, true[name] / sizes[name]) for name in both)
            points += int((1 - abs(cpu - memory) / 2) * 100)
        return points
