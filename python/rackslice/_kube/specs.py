"""What a pod's spec and metadata ask for, whether in a pod or in a template."""

from collections import Counter
from functools import lru_cache

from rackslice._kube import names
from rackslice._kube.client import Json

Amounts = tuple[tuple[str, int], ...]
"""Resources by name, in thousandths."""


def workload_key(namespace: str, kind: str, name: str) -> str:
    """A workload's name in the scheduler."""
    return f"{namespace}/{kind.lower()}/{name}"


def has_gate(spec: Json, pool: str) -> bool:
    return {"name": names.gate(pool)} in spec.get("schedulingGates", ())


def own_annotations(metadata: Json) -> dict[str, str]:
    """The annotations that speak to this controller, with Kueue's spellings translated."""
    given = metadata.get("annotations") or {}
    kueue = {ours: given[key] for key, ours in names.KUEUE_SPELLINGS.items() if key in given}
    return kueue | {key: value for key, value in given.items() if key.startswith("rackslice.io/")}


def requests_of(spec: Json) -> Amounts:
    """What kube-scheduler counts: containers and sidecars, or an init container if it is larger."""
    sidecars, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers", ()):
        peak |= sidecars + _asked(container)
        if container.get("restartPolicy") == "Always":
            sidecars += _asked(container)
    total = sum(map(_asked, spec.get("containers", ())), sidecars) | peak | _asked(spec)
    total.update(dict(amounts_of({**spec.get("overhead", {}), "pods": 1})))
    return _shared(tuple(sorted(total.items())))


def gpus_of(spec: Json, resource: str) -> int:
    return dict(requests_of(spec)).get(resource, 0) // 1000


def amounts_of(quantities: Json) -> Amounts:
    return _shared(tuple(sorted((name, _thousandths(it)) for name, it in quantities.items())))


def _asked(container: Json) -> Counter[str]:
    resources = container.get("resources", {})
    asked = {**resources.get("limits", {}), **resources.get("requests", {})}
    return Counter({name: _thousandths(quantity) for name, quantity in asked.items()})


@lru_cache(maxsize=1024)
def _thousandths(quantity: str | int) -> int:
    # The manifests are printed without the client installed.
    from kubernetes.utils import parse_quantity

    try:
        return int(min(max(0, parse_quantity(quantity) * 1000), 2**80))
    except (ValueError, ArithmeticError):
        return 0


@lru_cache(maxsize=1024)
def _shared(amounts: Amounts) -> Amounts:
    """A large cluster has a few distinct ones among many thousands of pods and nodes."""
    return amounts
