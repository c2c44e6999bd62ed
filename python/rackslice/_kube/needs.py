"""What a pod needs of a node besides its GPUs, judged as kube-scheduler does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from rackslice._kube.client import Json
from rackslice._kube.nodes import Node, Taint
from rackslice._kube.specs import Amounts, requests_of


class _Rule(NamedTuple):
    label: str | None
    """None is the node's name."""
    operator: str
    values: frozenset[str]

    def holds(self, node: Node) -> bool:
        value = node.name if self.label is None else node.labels.get(self.label)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(min(self.values))
        except ValueError:
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


class Toleration(NamedTuple):
    """An empty key or effect, or a value of None, matches any."""

    key: str
    value: str | None
    effect: str

    def covers(self, taint: Taint) -> bool:
        key, value, effect = taint
        return self.key in ("", key) and self.value in (None, value) and self.effect in ("", effect)


@dataclass(frozen=True)
class Needs:
    selector: frozenset[tuple[str, str]]
    terms: tuple[tuple[_Rule, ...], ...]
    """Of required node affinity: any one of them will do."""
    tolerations: frozenset[Toleration]
    requests: Amounts

    @property
    def rules(self) -> int:
        return sum(map(len, self.terms)) + len(self.tolerations) + len(self.requests)

    def with_flavor(self, labels: Mapping[str, str], tolerations: frozenset[Toleration]) -> "Needs":
        selector = self.selector | frozenset(labels.items())
        return replace(self, selector=selector, tolerations=self.tolerations | tolerations)

    def obstacle(self, node: Node, used: Mapping[str, int]) -> str | None:
        """Why the pod cannot run there, where other pods have `used` so much."""
        if not node.labels.items() >= self.selector:
            return "its nodeSelector or its flavor's labels do not match"
        if self.terms and not any(
            term and all(rule.holds(node) for rule in term) for term in self.terms
        ):
            return "its node affinity does not match"
        for taint in node.taints:
            if not any(toleration.covers(taint) for toleration in self.tolerations):
                return f"it does not tolerate the taint {taint[0]}"
        allocatable = dict(node.allocatable)
        for name, amount in self.requests:
            if amount + used.get(name, 0) > allocatable.get(name, 0):
                return f"too little {name} is left"
        return None


def needs_of(spec: Json, gpu_resource: str) -> Needs:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    requests = requests_of(spec)
    # Managed clusters add these to each pod, so a template need not have them.
    implied = {Toleration(name, None, "NoSchedule") for name, _ in requests if "/" in name}
    return Needs(
        selector=frozenset(spec.get("nodeSelector", {}).items()),
        terms=tuple(map(_term, required.get("nodeSelectorTerms", ()))),
        tolerations=tolerations_of(spec) | implied,
        requests=tuple(each for each in requests if each[0] != gpu_resource and each[1]),
    )


def tolerations_of(spec: Json) -> frozenset[Toleration]:
    return frozenset(
        Toleration(
            each.get("key", ""),
            each.get("value", "") if each.get("operator", "Equal") in ("Equal", "") else None,
            each.get("effect", ""),
        )
        for each in spec.get("tolerations") or ()
    )


def _term(term: Json) -> tuple[_Rule, ...]:
    return tuple(
        _Rule(
            each["key"] if of_label else None, each["operator"], frozenset(each.get("values", ()))
        )
        for field, of_label in (("matchExpressions", True), ("matchFields", False))
        for each in term.get(field, ())
    )
