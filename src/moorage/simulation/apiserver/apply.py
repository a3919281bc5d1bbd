"""Check documents and apply them to a cluster, as `kubectl apply` and an API server would."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.pod_spec import PodTemplate
from moorage.api.core.selecting import Namespace, ReplicaSet
from moorage.api.core.storage import CSIDriver, PersistentVolumeClaim, parse_claim
from moorage.api.core.workloads import WORKLOADS, DaemonSet, Deployment, Job, Rollout, WorkloadSpec
from moorage.api.errors import CombinedError, FieldError, InputError
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.objects import Document, Json, Key, Note, Object
from moorage.api.meta.quantity import format_amount
from moorage.api.meta.wire import decode, shown
from moorage.api.moorage.cohort import Cohort
from moorage.api.moorage.placeholder import is_placeholder
from moorage.simulation.apiserver.admission import Admission
from moorage.simulation.apiserver.names import fingerprint, scheduling_key
from moorage.simulation.apiserver.parse_cache import ParseCache
from moorage.simulation.apiserver.reservation_sets import check_sets
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject, read_object
from moorage.simulation.apiserver.three_way_merge import is_snapshot, three_way_merge
from moorage.simulation.json_values import dig, merge_patch, to_raw
from moorage.simulation.kinds import Unmodelled
from moorage.simulation.subjects import find_subject

_UNSEEN_CHANGES = Note(
    "assumed",
    "A template that equals a snapshot's in all that a snapshot keeps is unchanged, so its pods "
    "stay. A change only to environment, commands or the like would roll them out.",
)

_PLACEHOLDERS = Note("skipped", "Placeholders are left out: their reservations hold their room.")

MAX_REPLICAS = 1_000_000
LABEL_RULE = "use at most 63 lower-case letters, digits and `-`"

_LABEL = r"[a-z0-9][-a-z0-9]*+(?<!-)"
_is_subdomain = re.compile(rf"{_LABEL}(?:\.{_LABEL})*+").fullmatch


def load(
    documents: Sequence[Document],
    *,
    now: float,
    namespace: str = "default",
    delete: Sequence[str] = (),
    ignore: Sequence[str] = (),
    cache: ParseCache | None = None,
) -> Cluster:
    """Return a cluster of `documents`, less the objects that `delete` names.

    Raise `InputError` if the input is invalid.
    """
    for kind in ignore:
        if not re.fullmatch(r"[A-Za-z][-A-Za-z0-9]*+(?:\.[-A-Za-z0-9]++)*+", kind):
            fix = "write KIND or KIND.GROUP, as in Widget or Widget.example.com"
            raise InputError(f"--ignore: {shown(kind)} is not a kind; {fix}.")
    cluster = Cluster(now, ignore)
    if cache:
        cluster.parser = cache.parser
    add_documents(cluster, documents, namespace, cache)
    for stored in [find_subject(cluster, subject, namespace) for subject in delete]:
        _delete(cluster, stored)
    return cluster


def add_documents(
    cluster: Cluster,
    documents: Sequence[Document],
    namespace: str = "default",
    cache: ParseCache | None = None,
) -> None:
    """Create each object, or merge it into the one of the same name, as `kubectl apply` would."""
    if not is_label(namespace):
        raise InputError(f"{shown(namespace)} is not a namespace; {LABEL_RULE}")
    applier = _Applier(cluster, namespace, cache)
    applier.read(documents)
    applier.commit()


def decoding_errors(documents: Sequence[Document], namespace: str) -> list[InputError]:
    """Return what is wrong with these documents in themselves, though others may be missing."""
    applier = _Applier(cluster := Cluster(0), namespace)
    try:
        applier.read(documents)
    except InputError as error:
        return [error]
    return list(_template_errors(cluster, applier.new))


class _Applier:
    """Reads all documents before it stores any, since a class may follow the pod that names it."""

    def __init__(self, cluster: Cluster, namespace: str, cache: ParseCache | None = None) -> None:
        self._cluster, self._cache = cluster, cache
        self._read_object = cache.read_object if cache else partial(read_object, cluster.parser)
        self._namespace = namespace
        self.new: list[StoredObject] = []
        self._by_name: defaultdict[type[Object], dict[Key, StoredObject]] = defaultdict(dict)
        self._changed: list[StoredObject] = []
        self._adds_to_others = len(cluster) > 0

    def read(self, documents: Sequence[Document]) -> None:
        """Take in the documents, or raise the errors of all that are invalid."""
        kinds = self._cluster.kinds
        record_type = lru_cache(maxsize=None)(kinds.record_type)
        failures: list[tuple[Document, FieldError]] = []
        for document in documents:
            try:
                if document.kind == "CustomResourceDefinition":
                    kinds.declare(document.json)
            except FieldError as error:
                failures.append((document, error))
        for document in documents:
            try:
                self._take(record_type(document.api_version, document.kind), document)
            except FieldError as error:
                failures.append((document, error.with_traceback(None)))
        if failures:
            errors = [self._refuse(document, error) for document, error in failures]
            raise CombinedError([*errors, *_template_errors(self._cluster, self.new)])

    def _refuse(self, document: Document, error: FieldError) -> InputError:
        object_type = self._cluster.kinds.record_type(document.api_version, document.kind)
        subject = "/".join(filter(None, (document.kind, *self._key_of(object_type, document))))
        return InputError(f"{document.origin}: {subject}: {error}")

    def commit(self) -> None:
        cluster = self._cluster
        cluster.identities.reseed(f"{cluster.now} {''.join(map(_facts, self.new))}")
        self._drop_copied_uids()
        for stored in self.new:
            record = stored.record
            if not (record.uid and record.created):
                uid = record.uid or cluster.identities.new_uid()
                stored.record = replace(record, uid=uid, created=record.created or cluster.now)
            if record.name:
                cluster.insert(stored)
        for stored in self.new:
            if not stored.record.name:
                self._name(stored)
        taken = self.new + self._changed
        check_replicas(cluster)
        check_cohorts(cluster)
        check_templates(cluster, self._cache.unchecked(taken) if self._cache else taken)
        check_sets(cluster)
        Admission(cluster).admit_input(taken)
        if cluster.quotas:
            cluster.quotas.receive(taken)

    def _drop_copied_uids(self) -> None:
        """Clear each uid that repeats an earlier one, as when a user copies an object in a dump."""
        uids = [uid for stored in self.new if (uid := stored.record.uid)]
        if not self._adds_to_others and len(set(uids)) == len(uids):
            return
        holders: dict[type[Object], dict[str, StoredObject]] = {}
        for stored in self.new:
            record, object_type = stored.record, type(stored.record)
            if not record.uid:
                continue
            if object_type not in holders:
                existing = self._cluster.table(object_type).values()
                holders[object_type] = {other.record.uid: other for other in existing}
            if (first := holders[object_type].setdefault(record.uid, stored)) is not stored:
                stored.record = replace(record, uid="")
                text = f"Objects that repeat the uid of {first.record} get their own."
                self._cluster.note(Note("assumed", text))

    def _take(self, object_type: type[Object], document: Document) -> None:
        try:
            stored = self._read_object(object_type, document.json, self._namespace)
        except FieldError:
            # It may be a partial object, which is valid only once it is merged.
            if earlier := self._earlier(object_type, self._key_of(object_type, document)):
                return self._merge_into(earlier, document)
            raise
        record = stored.record
        if type(record) is Pod and is_placeholder(record):
            return self._cluster.note(_PLACEHOLDERS)
        key, by_name = (record.namespace, record.name), self._by_name[object_type]
        if (key in by_name or self._adds_to_others) and (
            earlier := self._earlier(object_type, key)
        ):
            return self._merge_into(earlier, document)
        if record.name:
            check_names(record)
            by_name[key] = stored
        elif prefix := _name_prefix(stored):
            check_names(replace(record, name=f"{prefix}x"), "metadata.generateName")
        elif isinstance(record, Unmodelled):
            text = f"{document.origin}: this {document.kind} has no name, so no cluster holds it."
            return self._cluster.note(Note("skipped", text))
        else:
            raise FieldError("metadata.name", "is required")
        stored.source, stored.rank = document, next(self._cluster.ranks)
        return self.new.append(stored)

    def _earlier(self, object_type: type[Object], key: Key) -> StoredObject | None:
        return self._by_name[object_type].get(key) or self._cluster.table(object_type).get(key)

    def _key_of(self, object_type: type[Object], document: Document) -> Key:
        """Return as much of the namespace and name as can be read from an invalid object."""
        try:
            metadata = decode(document.json, Json).get("metadata")
        except FieldError:
            return "", ""
        namespace, name = dig(metadata, "namespace") or self._namespace, dig(metadata, "name") or ""
        return str(namespace)[:253] if object_type.kind.namespaced else "", str(name)[:253]

    def _merge_into(self, earlier: StoredObject, document: Document) -> None:
        """Merge a document into the earlier object of its name, whether stored or only read."""
        cluster, object_type = self._cluster, type(earlier.record)
        is_staged = earlier.record.key in self._by_name[object_type]
        before = decode(earlier.json, Json) if is_staged else earlier.document()
        later = decode(document.json, Json)
        after = three_way_merge(object_type, before, later)
        status = after.get("status")
        if merge_patch(status, later.get("status") or {}) != (status or {}):
            kind = object_type.kind.name
            text = f"A later {kind} keeps the earlier one's status, as with kubectl apply."
            cluster.note(Note("skipped", text))
        if isinstance(earlier.record, Unmodelled):
            earlier.earlier_json = earlier.first_json
        if object_type is NodePool:
            earlier.as_first_read = earlier.as_first_read or earlier.record
        if is_staged:
            new = read_object(cluster.parser, object_type, to_raw(after), self._namespace)
            earlier.record, earlier.json, earlier.parsed = new.record, new.json, new.parsed
            earlier.owners, earlier.workload = new.owners, new.workload
        else:
            cluster.update(earlier, after)
            self._changed.append(earlier)
        earlier.source = document
        if earlier.workload or object_type is NodePool:
            old, new_template = (dig(version, "spec", "template") for version in (before, after))
            earlier.template_changed |= fingerprint(old) != fingerprint(new_template)
            if is_snapshot(before) and dig(later, "spec", "template") and old == new_template:
                cluster.note(_UNSEEN_CHANGES)

    def _name(self, stored: StoredObject) -> None:
        record = stored.record
        name = self._cluster.new_name(type(record), record.namespace, _name_prefix(stored))
        stored.record = replace(record, name=name)
        self._cluster.insert(stored)
        # The claims are named after the pod, so it must be parsed again.
        if isinstance(record, Pod) and record.shape.ephemeral_claims:
            self._cluster.update(stored, stored.document())


def _name_prefix(stored: StoredObject) -> str:
    return str(dig(decode(stored.json, Json), "metadata", "generateName") or "")


def _facts(stored: StoredObject) -> str:
    """Return text that tells this input from an earlier plan's, however either is formatted."""
    record = stored.record
    if type(record) is Pod and record.allocation:
        return record.uid + record.allocation.uid
    return record.uid or record.name


def _delete(cluster: Cluster, stored: StoredObject) -> None:
    to_delete = [stored]
    if isinstance(stored.record, Namespace):
        to_delete += (other for other in cluster if other.record.namespace == stored.record.name)
    for victim in to_delete:
        # It may have gone with its owner.
        if victim.record.key in cluster.table(type(victim.record)):
            cluster.delete(victim, "deleted" if victim is stored else "owner deleted")


@lru_cache(maxsize=4096)
def is_label(name: str) -> bool:
    return len(name) <= 63 and re.fullmatch(_LABEL, name) is not None


def check_names(record: Object, field: str = "metadata.name") -> None:
    name, namespace = record.name, record.namespace
    if namespace and not is_label(namespace):
        raise FieldError("metadata.namespace", f"{shown(namespace)} is not valid; {LABEL_RULE}")
    if len(name) <= 253 and _is_subdomain(name):
        return
    if not isinstance(record, Unmodelled | CSIDriver):  # Roles and others have looser rules.
        fix = "use at most 253 lower-case letters, digits, `-` and `.`, with neither at an end"
        raise FieldError(field, f"{shown(name)} is not valid; {fix}")
    if "/" in name or "%" in name or name in (".", ".."):
        raise FieldError(field, f"{shown(name)} is not valid; leave out `/` and `%`")


class Growth(NamedTuple):
    """Counts the pods that one field of an object asks for."""

    asker: StoredObject
    field: str
    pods: int
    instead_of: StoredObject | None = None  # They take the place of this workload's own count.


def check_replicas(cluster: Cluster, coming: Sequence[Growth] = ()) -> None:
    """Refuse the input if its workloads, with what is `coming`, ask for too many pods."""
    resized = {id(growth.instead_of) for growth in coming}
    fields = {Job: "spec.parallelism", DaemonSet: ""}
    asked = [
        Growth(stored, fields.get(kind, "spec.replicas"), wanted_pods(cluster, stored))
        for kind in WORKLOADS
        for stored in cluster.table(kind).values()
        if id(stored) not in resized
    ] + list(coming)
    if (total := sum(growth.pods for growth in asked)) > MAX_REPLICAS:
        largest = max(asked, key=lambda growth: growth.pods)
        problem = (
            f"asks for {largest.pods:,} pods, which brings all workloads to {total:,}; "
            f"the limit is {MAX_REPLICAS:,}, so lower it or plan fewer workloads at once"
        )
        raise largest.asker.refuse(FieldError(largest.field, problem))


def check_cohorts(cluster: Cluster) -> None:
    cohort_of: dict[str, Cohort] = {}
    for cohort in cluster.objects(Cohort):
        for index, member in enumerate(cohort.members):
            field, pool = f"spec.members[{index}]", cluster.get(NodePool, ("", member.pool))
            if (other := cohort_of.setdefault(member.pool, cohort)) is not cohort:
                problem = f"{shown(member.pool)} is already in {other}; keep it in one cohort"
                raise cluster.stored(cohort).refuse(FieldError(f"{field}.nodePool", problem))
            nominal = member.nominal(pool) if pool else member.quota or {}
            for name, limit in member.lending_limit.items():
                if limit > nominal.get(name, limit):
                    quota = format_amount(name, nominal[name])
                    problem = f"is above the pool's nominal quota of {quota}; lower it"
                    error = FieldError(f"{field}.lendingLimit.{name}", problem)
                    raise cluster.stored(cohort).refuse(error)


def check_templates(cluster: Cluster, objects: Iterable[StoredObject]) -> None:
    """Refuse any template that would make an invalid pod or claim, even if it makes none now."""
    if errors := list(_template_errors(cluster, objects)):
        raise CombinedError(errors)


def _template_errors(cluster: Cluster, objects: Iterable[StoredObject]) -> Iterator[InputError]:
    sound: set[bytes] = set()
    for stored in objects:
        record = stored.parsed
        try:
            if type(record) is Pod:
                if record.shape.ephemeral_claims:
                    check_ephemeral_volumes(decode(stored.json, Json), "spec")
            # A dump has thousands of ReplicaSets, which an API server has already checked.
            elif stored.workload and not (record.version and type(record) is ReplicaSet):
                _check_workload(cluster, stored.workload.spec, sound)
        except FieldError as error:
            sound.clear()  # Another workload may have this very template.
            yield stored.refuse(error)


def _check_workload(cluster: Cluster, spec: WorkloadSpec, sound: set[bytes]) -> None:
    if spec.template and not _is_like_one_checked(spec.template, sound):
        template = decode(spec.template, Json)
        try:
            cluster.parser.pods.parse(_as_object(template), "default")
        except FieldError as error:
            raise error.under("spec.template") from None
        check_ephemeral_volumes(template, "spec.template.spec")
    for index, raw in enumerate(spec.volume_claim_templates):
        field = f"spec.volumeClaimTemplates[{index}]"
        if not _parse_claim_template(decode(raw, Json, field), field).name:
            raise FieldError(f"{field}.metadata.name", "is required")


def _is_like_one_checked(raw: Raw, checked: set[bytes]) -> bool:
    template = decode(raw, PodTemplate, "spec.template")
    key = scheduling_key(template.spec) + to_raw(template.metadata.annotations)
    if key in checked and not any(volume.ephemeral for volume in template.spec.volumes):
        return True
    checked.add(key)
    return False


def check_ephemeral_volumes(pod: Json, field: str) -> None:
    for index, volume in enumerate(dig(pod, "spec", "volumes") or ()):
        if dig(volume, "ephemeral") is not None:
            where = f"{field}.volumes[{index}]"
            if not is_label(volume.get("name") or ""):
                raise FieldError(f"{where}.name", f"is not valid; {LABEL_RULE}")
            template = dig(volume, "ephemeral", "volumeClaimTemplate")
            _parse_claim_template(template, f"{where}.ephemeral.volumeClaimTemplate")


def _parse_claim_template(template: object, field: str) -> PersistentVolumeClaim:
    if not isinstance(template, dict):
        raise FieldError(field, "is required, with the spec of a claim")
    try:
        return parse_claim(_as_object(template), "default")
    except FieldError as error:
        raise error.under(field) from None


def _as_object(template: Json) -> Raw:
    return to_raw(template if template.get("metadata") is not None else template | {"metadata": {}})


def wanted_pods(cluster: Cluster, stored: StoredObject) -> int:
    """Return how many pods a workload asks for, or 0 if its owner already counts them."""
    workload, record = stored.workload, stored.record
    assert workload
    if cluster.ignores(record.kind.full_name):
        return 0
    if isinstance(record, DaemonSet):
        return len(cluster.table(Node))
    if isinstance(record, Job):
        return 0 if workload.job_ended or workload.spec.suspend else workload.parallelism
    owner = cluster.ownership.controller(stored.owners, record.namespace)
    is_sized_by_owner = owner and owner.is_a(Deployment, Rollout) and cluster.find(owner)
    return 0 if is_sized_by_owner and isinstance(record, ReplicaSet) else workload.spec.replicas
