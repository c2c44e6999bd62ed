"""What is wrong with a workload, raised in words for its author."""

from rackslice import InvalidValueError
from rackslice._kube import names
from rackslice._kube.kueue.workloads import KueueWorkload
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload
from rackslice._reconcile.requests import Options


def check_claim(claim: KueueWorkload, settings: Settings) -> None:
    """Raise for what is wrong whatever the annotations say."""
    if claim.check is None and claim.parked_until is None:
        raise InvalidValueError(
            f"the ClusterQueue {claim.cluster_queue} does not list the AdmissionCheck "
            f"{names.object_name(settings.pool)}"
        )
    if not settings.has_webhook and not all(pod_set.gated for pod_set in claim.pod_sets):
        # Left to run, such pods could never be evicted, whatever their queue.
        raise InvalidValueError(
            f"its GPU pods lack the scheduling gate {names.gate(settings.pool)}; create it with "
            f"the label {names.POOL_LABEL}={settings.pool}, or put the gate in its pod template"
        )
    if claim.pod_sets and claim.has_topology:
        raise InvalidValueError("its ResourceFlavor has a topology, so Kueue would place it too")


def check_shape(workload: Workload, claim: KueueWorkload, gpus_per_node: int) -> None:
    """Raise for pod sets that cannot be given ranks and nodes."""
    if claim.is_elastic and not workload.is_resizable:
        raise InvalidValueError(f"only a Job may have {names.KUEUE_ELASTIC} in this queue")
    for role in (role for run in workload.runs for role in run.roles):
        gpus = role.pod_set.gpus
        if gpus > gpus_per_node:
            raise InvalidValueError(f"a pod asks for {gpus} GPUs, and a node has {gpus_per_node}")
        if workload.is_resizable and gpus < gpus_per_node:
            raise InvalidValueError(
                f"each pod of an elastic Job takes a whole node, so it must ask for "
                f"{gpus_per_node} GPUs, not {gpus}"
            )
        if workload.is_resizable and role.count and not role.numbering.label:
            raise InvalidValueError(
                "ranks are completion indexes: an elastic Job needs completionMode Indexed, "
                "and completions equal to parallelism"
            )
        if not workload.is_resizable and role.count > role.pod_set.count:
            raise InvalidValueError(
                f"Kueue gave quota for {role.pod_set.count} of its {role.count} GPU pods"
            )


def check_options(workload: Workload, options: Options) -> None:
    """Raise for annotations that this kind of workload cannot honour."""
    if options.number("min_nodes") and not workload.is_resizable:
        raise InvalidValueError(f'{names.MIN_NODES} needs a Job with {names.KUEUE_ELASTIC}: "true"')
    if options.flag("movable") and workload.is_fragile:
        raise InvalidValueError(
            f"{names.MOVABLE} needs a kind that brings a pod back, such as a Job or JobSet"
        )
