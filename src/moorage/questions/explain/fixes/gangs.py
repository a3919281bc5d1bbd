"""Propose changes to what a gang asks for as a whole."""

from collections.abc import Iterator

from moorage.api.gangs import membership
from moorage.api.gangs.groups import KubernetesWorkload
from moorage.api.kinds import GANG_KINDS
from moorage.api.meta.objects import Json
from moorage.api.reasons import GangRule
from moorage.engine.inspect import GangState
from moorage.questions.explain import fixes
from moorage.questions.explain.fixes import FixCandidates, FixContext, FixStep


def complete(context: FixContext) -> FixCandidates:
    """Declare a gang that has no group, or lower the minimum of one that has too few pods."""
    gang, diagnosis = context.gang, context.diagnosis.gang
    if not (gang and diagnosis) or gang.key.form == KubernetesWorkload.kind.full_name:
        return []
    key, count = gang.key, len(gang.members)
    if diagnosis.reason.rule is GangRule.NO_GROUP:
        kind = next(kind for kind in GANG_KINDS if kind.full_name == key.form)
        metadata = {"name": key.name, "namespace": key.namespace}
        group = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
        step = f"Create {key.form}/{key}, with a minimum of {count}."
        return [FixStep(step, context.member, [group | {"spec": _minimum(gang, count)}])]
    if diagnosis.reason.rule is GangRule.TOO_FEW and gang.group:
        step = f"Lower the minimum of {gang.group} from {gang.rules.minimum} to {count}."
        changed = fixes.whole_manifest(context.cluster.stored(gang.group), _minimum(gang, count))
        return [FixStep(step, context.member, [changed])]
    return []


def drop_topology(context: FixContext) -> Iterator[FixCandidates]:
    if (gang := context.gang) and gang.group and (key := gang.rules.topology_key):
        anywhere: Json = {"schedulingConstraints": {"topology": []}}
        changed = fixes.whole_manifest(context.cluster.stored(gang.group), anywhere)
        yield [
            FixStep(f"Let {gang.group} span several values of {key}.", context.member, [changed])
        ]


def _minimum(gang: GangState, count: int) -> Json:
    if gang.key.form == membership.KUBERNETES:
        return {"schedulingPolicy": {"gang": {"minCount": count}}}
    return {"minMember": count}
