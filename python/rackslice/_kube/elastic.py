"""Keeping three sizes of an elastic Job together: its nodes, its parallelism and its quota."""

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.kinds.kind import Owner
from rackslice._kube.kueue.workloads import KueueWorkload
from rackslice._kube.pods import Pod
from rackslice._kube.ranks import Survey
from rackslice._reconcile.requests import whole_number


def noted_size(owner: Owner) -> int | None:
    """The size that its note says the user last set, while the Job is as it was left."""
    left_at, _, wanted = owner.annotations.get(names.RESIZED, "").partition("/")
    return whole_number(wanted) if whole_number(left_at) == owner.size else None


def most_nodes(
    owner: Owner, quota: KueueWorkload, found: Survey, *, wanted: int, limit: int, overdue: bool
) -> int:
    """How large the Job may be, where it was `limit`. If `overdue`, more quota has not come."""
    if owner.size > quota.size:
        # Growth takes nodes first and asks for quota second, so it may not keep them for long.
        return quota.size if overdue or _must_withdraw(quota, found) else limit
    is_settled = len(found.running) >= owner.size
    return wanted if is_settled else min(wanted, limit)


def parallelism_for(owner: Owner, quota: KueueWorkload, found: Survey, held: int) -> int:
    """The size that the Job should have, given that it holds `held` nodes."""
    queued_for_more = owner.size > quota.size and held >= quota.size
    if queued_for_more and not _must_withdraw(quota, found):
        return max(owner.size, held)
    return held


def is_left_over(pod: Pod, size: int) -> bool:
    """Whether a Job of this size deletes the pod itself.

    Nobody else may, meanwhile. If the Job loses the pod just as it sets out to delete it, it waits
    five minutes to see the pod go, and until then makes no other.
    """
    return pod.live and pod.detachable and (pod.rank or 0) >= size


def resize_patch(owner: Owner, size: int, wanted: int) -> list[Json] | None:
    """Set the Job's size and note the wanted one, unless its user has just changed it."""
    note = None if size == wanted else f"{size}/{wanted}"
    if (size, note) == (owner.size, owner.annotations.get(names.RESIZED)):
        return None
    note_path = "/metadata/annotations/" + names.RESIZED.replace("/", "~1")
    patch: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": owner.uid},
        {"op": "test", "path": "/spec/parallelism", "value": owner.size},
        # Together: parallelism alone would remove scattered indexes.
        {"op": "replace", "path": "/spec/parallelism", "value": size},
        {"op": "replace", "path": "/spec/completions", "value": size},
        {"op": "add", "path": note_path, "value": note or ""},
    ]
    return patch if note else [*patch, {"op": "remove", "path": note_path}]


def _must_withdraw(quota: KueueWorkload, found: Survey) -> bool:
    """While a Job waits for more quota, Kueue ungates none of its pods, not even a swap's."""
    return any(rank < quota.size for rank in found.held_back)
