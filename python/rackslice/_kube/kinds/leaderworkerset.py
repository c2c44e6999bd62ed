"""A LeaderWorkerSet: each group is a workload, whose ranks are its worker indexes."""

from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import Hint, Kind, Numbering, template_annotations

_PREFIX = "leaderworkerset.sigs.k8s.io/"


def _hints(spec: Json) -> dict[str, Hint]:
    def hint(template: str, first: int = 0) -> Hint:
        annotations = template_annotations(spec["leaderWorkerTemplate"].get(template) or {})
        numbering = Numbering(_PREFIX + "worker-index", first=first)
        return Hint(numbering=numbering, annotations=annotations)

    # Without a template for the leader, Kueue makes the one pod set "main".
    return {
        "main": hint("workerTemplate"),
        "leader": hint("leaderTemplate"),
        "worker": hint("workerTemplate", first=1),
    }


KIND = Kind(
    group="leaderworkerset.x-k8s.io",
    version="v1",
    name="LeaderWorkerSet",
    hints=_hints,
    is_joined=True,
    owner_name=lambda metadata: metadata.get("labels", {}).get(_PREFIX + "name"),
    integration="leaderworkerset.x-k8s.io/leaderworkerset",
)
