"""What a rule asks for, and what the nodes that it refuses have instead."""

from collections import Counter
from collections.abc import Callable

from moorage.api.core.pod_affinity import AffinityTerm
from moorage.api.core.taints import OUT_OF_SERVICE
from moorage.api.meta.selectors import HOSTNAME, Requirement, Selector
from moorage.api.wording import counted, format_selector, format_taint, some
from moorage.ledger.arrays import Rows
from moorage.placement.framework import IncomingPod
from moorage.placement.plugins import pod_topology_spread
from moorage.placement.plugins.volume_binding import claims_of

_MOST_DOMAINS = 6


def describe(reason: str, incoming: IncomingPod, rows: Rows) -> str:
    """`rows` are the nodes that give the reason."""
    for words, describer in _DESCRIBERS:
        if words in reason:
            return describer(incoming, rows)
    return _names(incoming, rows)


def _names(incoming: IncomingPod, rows: Rows) -> str:
    return f"Refused by {_listed(incoming, rows)}."


def _listed(incoming: IncomingPod, rows: Rows) -> str:
    return some(sorted(incoming.ledger.nodes[row].name for row in rows.tolist()))


def _cordons(incoming: IncomingPod, rows: Rows) -> str:
    return f"Cordoned: {_listed(incoming, rows)}."


def _taints(incoming: IncomingPod, rows: Rows) -> str:
    counts: Counter[str] = Counter()
    for row in rows.tolist():
        taints = incoming.ledger.nodes[row].taints
        counts.update(
            format_taint(each)
            for each in [each for each in taints if each.key == OUT_OF_SERVICE] or taints
            if each.is_hard and not each.is_tolerated(incoming.shape.needs.tolerations)
        )
    found = [f"{taint} ({counted(count, 'node')})" for taint, count in counts.most_common()]
    return f"It does not tolerate {some(found)}."


def _selector(incoming: IncomingPod, rows: Rows) -> str:
    nodes, choice = incoming.ledger.nodes, incoming.shape.needs.nodes
    wanted = [format_selector(choice.selector)] if choice.selector.requirements else []
    wanted += [" or ".join(map(format_selector, choice.terms))] if choice.terms else []
    in_terms = (each for term in choice.terms for each in term.match_expressions)
    unmet = [
        each
        for each in dict.fromkeys((*choice.selector.requirements, *in_terms))
        if not nodes.selected_by(Selector((each,)), nodes.rows).any()
    ]
    facts = "".join(f" {_on_offer(incoming, rows, each)}" for each in unmet[:2])
    return f"It needs a node with {', and '.join(wanted)}.{facts}"


def _on_offer(incoming: IncomingPod, rows: Rows, requirement: Requirement) -> str:
    labels, key = [incoming.ledger.nodes[row].labels for row in rows.tolist()], requirement.key
    values = sorted({each[key] for each in labels if key in each})
    return f"For {key} they have {some(values)}." if values else f"No node has the label {key}."


def _spread_keys(incoming: IncomingPod, rows: Rows) -> str:
    keys = [each.topology_key for each in incoming.shape.spreads if each.required]
    return f"It spreads over {some(keys)}, which is not on {_listed(incoming, rows)}."


def _spread(incoming: IncomingPod, rows: Rows) -> str:
    sentences = []
    for rule, counts in pod_topology_spread.counts_by_domain(incoming):
        found = some([f"{name} has {n:,}" for name, n in sorted(counts.items())], _MOST_DOMAINS)
        if len(counts) > _MOST_DOMAINS:
            emptiest = min(counts, key=counts.__getitem__)
            found = (
                f"{emptiest} has {counts[emptiest]:,}, and others up to {max(counts.values()):,}"
            )
        too_few = f" minDomains is {rule.min_domains}." * (len(counts) < rule.min_domains)
        sentences.append(f"maxSkew is {rule.max_skew} over {rule.topology_key}: {found}.{too_few}")
    return " ".join(sentences)


def _attraction(incoming: IncomingPod, rows: Rows) -> str:
    terms = [
        each
        for each in incoming.shape.terms
        if each.required and not each.is_required_anti_affinity
    ]
    return f"It must share {some(list(map(_neighbour, terms)))}."


def _repulsion(incoming: IncomingPod, rows: Rows) -> str:
    terms = [each for each in incoming.shape.terms if each.is_required_anti_affinity]
    return f"It must not share {some(list(map(_neighbour, terms)))}."


def _objectors(incoming: IncomingPod, rows: Rows) -> str:
    terms = [
        each
        for each in incoming.ledger.topology.terms_about(incoming.shape)
        if each.is_required_anti_affinity
    ]
    return f"Pods that are there will not share {some(list(map(_neighbour, terms)))}."


def _neighbour(term: AffinityTerm) -> str:
    place = "a node" if term.topology_key == HOSTNAME else f"a {term.topology_key}"
    return f"{place} with a pod that has {format_selector(term.pods.labels)}"


def _ports(incoming: IncomingPod, rows: Rows) -> str:
    ports = [f"{each.port}/{each.protocol}" for each in incoming.shape.needs.ports]
    return f"It needs host port {some(ports)}, in use on {_listed(incoming, rows)}."


def _volumes(incoming: IncomingPod, rows: Rows) -> str:
    storage, sentences = incoming.ledger.storage, []
    for claim in claims_of(storage, incoming.shape):
        volume = storage.volume_for(claim) if claim.bound else None
        if volume and volume.node_terms:
            where = " or ".join(map(format_selector, volume.node_terms))
            sentences.append(f"The volume of {claim} is only where {where}.")
    return " ".join(sentences) or _names(incoming, rows)


# By words that tell the scheduler's reasons apart. The first that is found counts.
_DESCRIBERS: tuple[tuple[str, Callable[[IncomingPod, Rows], str]], ...] = (
    ("were unschedulable", _cordons),
    ("untolerated taint", _taints),
    ("PersistentVolume's node affinity", _volumes),
    ("node affinity/selector", _selector),
    ("[NodeAffinity]", _selector),
    ("missing required label", _spread_keys),
    ("topology spread", _spread),
    ("pod affinity rules", _attraction),
    ("pod anti-affinity rules", _repulsion),
    ("existing pods anti-affinity", _objectors),
    ("free ports", _ports),
)
