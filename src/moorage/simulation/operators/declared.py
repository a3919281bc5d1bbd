"""Expand the objects of a kind that a WorkloadKind describes, by evaluating its expressions."""

import re
from collections.abc import Iterator

from moorage.api.cel import Environment, Expression, ExpressionError, MissingKeyError
from moorage.api.errors import FieldError
from moorage.api.gangs.groups import VolcanoPodGroup
from moorage.api.meta.objects import Json
from moorage.api.moorage.workload_kind import PodsSpec, WorkloadKindSpec
from moorage.simulation.controllers.pod_groups import DeclaredGang
from moorage.simulation.operators import templates
from moorage.simulation.operators.expansion import (
    Expansion,
    OperatorKind,
    RelatedObjects,
    Role,
    check_roles,
    name_of,
)
from moorage.simulation.operators.fields import Field

_MAX_ITEMS = 250  # Each item evaluates its expressions anew.
_ITERATIONS_PER_OBJECT = 300_000
_ENVIRONMENT = Environment("self", "item", "key")
_FIRST_PATH = re.compile(r"\b(self|item)((?:\.\??\w+\b(?!\())*)")
_WORD = re.compile(r"""['"]([^'"\s]+)['"]|\.\??(\w+)\b(?!\()""")

_Scope = dict[str, Field]  # This has the value of each variable.


def declared_kind(spec: WorkloadKindSpec, name: str) -> OperatorKind:
    """Compile a WorkloadKind's expressions. Raise `FieldError` if one is invalid."""
    compiled: dict[str, Expression] = {}
    for field, text in _expressions(spec):
        try:
            compiled[text] = _ENVIRONMENT.compile(text)
        except ExpressionError as error:
            raise FieldError(f"spec.{field}", str(error)) from None
    words = [word for text in compiled for word in _words(text)]
    words += (f"{word}*" for pods in spec.pods for word in _words(pods.for_each)[-1:])
    scale = tuple(spec.scale.split(".")) if spec.scale else ()
    expand = _Expander(spec, name, compiled).expand
    return OperatorKind(expand, " ".join((*words, *scale)), scale=scale)


def _words(expression: str) -> list[str]:
    """Return the names of the fields that an expression may read."""
    return [quoted or name for quoted, name in _WORD.findall(expression)]


def _expressions(spec: WorkloadKindSpec) -> Iterator[tuple[str, str]]:
    found = {"suspended": spec.suspended, "finished": spec.finished}
    found |= {f"podGroup.{key}": text for key, text in spec.pod_group.items()}
    for index, pods in enumerate(spec.pods):
        own = {
            "forEach": pods.for_each,
            "replicas": str(pods.replicas),
            "maxReplicas": pods.max_replicas,
            "minAvailable": pods.min_available,
            "template": pods.template,
            "resources": pods.resources,
            **{f"labels.{key}": text for key, text in pods.labels.items()},
            **{f"spec.{key}": text for key, text in pods.spec.items()},
        }
        found |= {f"pods[{index}].{field}": text for field, text in own.items()}
    return ((field, text) for field, text in found.items() if text)


class _Expander:
    def __init__(self, spec: WorkloadKindSpec, name: str, compiled: dict[str, Expression]) -> None:
        self._spec, self._name, self._compiled = spec, name, compiled
        self._iterations_left = 0

    def expand(self, root: Field, _related: RelatedObjects) -> Expansion:
        spec, scope = self._spec, {"self": root}
        self._iterations_left = _ITERATIONS_PER_OBJECT
        selector = {spec.name_label: name_of(root)} if spec.name_label else {}
        if self._value(spec.finished, scope).flag():
            return Expansion(selector, state="finished")
        if self._value(spec.suspended, scope).flag():
            return Expansion(selector, state="suspended")
        roles = [
            self._role(pods, name, inner)
            for pods in spec.pods
            for name, inner in self._scopes(pods, scope)
        ]
        unsized = [
            f"{root.stored.record} has no {given}, so that adds nothing to its pods' requests."
            for pods in spec.pods
            if pods.resources
            for _, inner in self._scopes(pods, scope)
            if not (given := self._value(pods.resources, inner))
        ]
        return Expansion(selector, roles, assumed=unsized, gang=self._gang(scope))

    def _gang(self, scope: _Scope) -> DeclaredGang | None:
        """Return the object's gang, if it or any of its roles has a minimum."""
        given = {key: self._value(text, scope) for key, text in self._spec.pod_group.items()}
        by_role = {
            name: least.count()
            for pods in self._spec.pods
            if pods.min_available
            for name, inner in self._scopes(pods, scope)
            if (least := self._value(pods.min_available, inner))
        }
        minimum = given["minMember"].count() if given.get("minMember") else 0
        if not (minimum := minimum or sum(by_role.values())):
            return None
        spec = {key: field.value or None for key, field in given.items()}
        spec |= {"minMember": minimum, "minTaskMember": by_role or None}
        return DeclaredGang(VolcanoPodGroup, spec)

    def _scopes(self, pods: PodsSpec, scope: _Scope) -> Iterator[tuple[str, _Scope]]:
        """Yield the name and the variables of each role that an entry of `pods` stands for."""
        if not pods.for_each:
            yield pods.name, scope
            return
        given = self._value(pods.for_each, scope, is_required=True)
        is_mapping = isinstance(given.value, dict)
        items = [given[key] for key in sorted(given.value)] if is_mapping else list(given)
        check_roles(len(items), given, _MAX_ITEMS)
        for item in items:
            key = item.path[-1]
            named = item.value.get("name") if isinstance(item.value, dict) else None
            name = "-".join(filter(None, (pods.name, str(key if is_mapping else named or key))))
            yield name, scope | {"item": item, "key": Field(item.stored, key, item.path)}

    def _role(self, pods: PodsSpec, name: str, scope: _Scope) -> Role:
        source = self._value(pods.template, scope, is_required=bool(pods.template))
        template = source.template(is_partial=bool(pods.resources) or not pods.template)
        resources = self._value(pods.resources, scope).resources()
        first, *others = template["spec"].get("containers") or [{"name": "main"}]
        resources = templates.merge_resources(first.get("resources", {}), resources)
        template["spec"] = template["spec"] | {
            "containers": [first | {"resources": resources}, *others]
        }
        added: Json = {}
        for key, text in pods.spec.items():
            value = self._value(text, scope).value
            if value and (isinstance(value, list | dict) or not template["spec"].get(key)):
                added[key] = value
        marks = {key: self._value(text, scope) for key, text in pods.labels.items()}
        most = self._value(pods.max_replicas, scope)
        return Role(
            name,
            self._value(str(pods.replicas), scope, is_required=True).count(),
            templates.extended(template, **added),
            source | scope.get("item", scope["self"]["spec"]),
            {key: str(mark.value) for key, mark in marks.items() if mark},
            peak=most.count() if most else None,
            completes=self._spec.runs_to_completion,
        )

    def _value(self, text: str, scope: _Scope, *, is_required: bool = False) -> Field:
        """Evaluate an expression. Its result is blamed on the first field that it names."""
        named = _FIRST_PATH.search(text)
        start = scope.get(named[1] if named else "", scope["self"])
        steps = re.findall(r"\w+", named[2]) if named else []
        result = Field(start.stored, None, (*start.path, *steps))
        try:
            if text:
                values = {name: field.value for name, field in scope.items()}
                self._iterations_left -= self._compiled[text].iterations(values)
                if self._iterations_left < 0:
                    limit = f"{_ITERATIONS_PER_OBJECT:,} iterations"
                    raise result.refuse(f"would take {self._name} over the limit of {limit}")
                result.value = self._compiled[text].evaluate(values)
        except MissingKeyError:
            pass
        except ExpressionError as error:
            raise result.refuse(f"{self._name} cannot evaluate `{text}`: {error}") from None
        if is_required and not result:
            raise result.refuse(f"is required, since {self._name} reads it")
        return result
