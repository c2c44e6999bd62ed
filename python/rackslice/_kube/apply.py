"""Making the cluster match the stored state: Kueue's answers, a Job's size, and pods."""

from collections import deque
from functools import partial

from rackslice import ActionKind
from rackslice._kube import names, pods
from rackslice._kube.cache import Cache
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.client.writer import Write, Writer
from rackslice._kube.elastic import resize_patch
from rackslice._kube.kinds.kind import Owner
from rackslice._kube.kueue import answers
from rackslice._kube.kueue.answers import Verdict
from rackslice._kube.kueue.outside import Outsider
from rackslice._kube.kueue.workloads import KueueWorkload
from rackslice._kube.observe import Plan
from rackslice._kube.pods import Pod
from rackslice._kube.pool import Pool
from rackslice._kube.settings import Settings
from rackslice._kube.workload import Workload
from rackslice._reconcile.ledger import Ledger


class Applier:
    """Decides nothing, and touches only what differs."""

    def __init__(
        self, api: Api, cache: Cache, ledger: Ledger, pool: Pool, writer: Writer, settings: Settings
    ) -> None:
        self._api = api
        self._cache = cache
        self._ledger = ledger
        self._pool = pool
        self._writer = writer
        self._settings = settings
        self._undetachable: deque[str] = deque(maxlen=1000)

    def activate_check(self) -> None:
        for name, check in self._cache.checks.items.items():
            if not check.active:
                path = f"{names.KUEUE_API}/admissionchecks/{name}/status"
                send = partial(self._api.call, "PATCH", path, answers.activate_patch())
                summary = f"activate the AdmissionCheck {name}"
                self._writer.submit(Write(path, None, summary, send, self._cache.checks))

    def carry_out(self, plan: Plan) -> None:
        workload = plan.workload
        for pod in plan.detach:
            if pod.detachable or pod.retired:
                self._detach(pod)
        for pod in plan.retire:
            self._delete(pod, detach=pod.detachable and not (pod.retired or pod.terminating))
        if plan.reactivate and (parked := workload.parked):
            patch = answers.reactivate_patch(parked.reference["uid"])
            self._tell_kueue(parked, patch, f"reactivate the Workload {parked.key}")
        for outsider in workload.outsiders:
            self._let_pass(outsider, workload)
        if workload.quota is None:
            return
        if plan.verdict:
            self._answer(workload.quota, plan.verdict)
        if plan.size and workload.owner:
            self._resize(workload.key, workload.owner, *plan.size)
        for pod in workload.pods:
            if pod.gates == 1 and pod.live and not pod.gpus:
                self._patch(pod, f"ungate {pod.name}", pods.ungate_patch(pod))
        # A pod that is being pinned still looks free, and so does its rank.
        if plan.has_free_choice and any(self._writer.busy(pod.uid) for pod in workload.pods):
            return
        for (rank, node), pod in plan.pin.items():
            disrupted = self._ledger.records[workload.key].disrupted
            self._pin(pod, rank, node, urgent=not disrupted or disrupted[0] != ActionKind.START)

    def _let_pass(self, outsider: Outsider, workload: Workload) -> None:
        if outsider.topology_paths and self._cache.serves(outsider.local_queue):
            version = self._cache.kueue_workloads.versions[outsider.key]
            summary = f"take the topology request of the Workload {outsider.key} from Kueue"
            self._tell_kueue(outsider, answers.topology_patch(outsider, version), summary)
        if outsider.idle is None and workload.claim is None:
            for pod in workload.all_pods:
                if pod.gates == 1 and pod.live:
                    self._patch(pod, f"ungate {pod.name}", pods.ungate_patch(pod))

    def _answer(self, quota: KueueWorkload, verdict: Verdict) -> None:
        if verdict.state != "Ready":
            summary = f"deactivate the Workload {quota.key}: {verdict.message}"
            patch = answers.deactivate_patch(quota, self._settings.pool, verdict)
            self._tell_kueue(quota, patch, summary)
        elif quota.pending and quota.has_reason:
            patch = {"metadata": {"annotations": {names.REASON: None}}}
            self._tell_kueue(quota, patch, f"forget why the Workload {quota.key} was rejected")
        elif quota.pending:
            version = self._cache.kueue_workloads.versions[quota.key]
            patch = answers.ready_patch(quota, version, verdict.message, self._settings)
            summary = f"answer Ready for the Workload {quota.key}: {verdict.message}"
            self._tell_kueue(quota, patch, summary, "/status")

    def _tell_kueue(
        self, of: KueueWorkload | Outsider, patch: object, summary: str, part: str = ""
    ) -> None:
        send = partial(self._api.call, "PATCH", _path(of) + part, patch)
        self._writer.submit(
            Write(_path(of), of.workload, summary, send, self._cache.kueue_workloads)
        )

    def _resize(self, key: str, owner: Owner, size: int, wanted: int) -> None:
        if patch := resize_patch(owner, size, wanted):
            path = "/apis/batch/v1/namespaces/{namespace}/jobs/{name}".format(**owner.reference)
            send = partial(self._api.call, "PATCH", path, patch)
            summary = f"resize {key} to {size}"
            self._writer.submit(Write(path, key, summary, send, self._cache.owners["jobs"]))

    def _pin(self, pod: Pod, rank: int, node: str, *, urgent: bool) -> None:
        """Only onto a node that has room now. That is what orders one node's actions."""
        if self._writer.busy(pod.uid):
            return
        holders = self._pool.holders(node)
        used = sum(other.gpus for other in holders) + self._writer.claimed_gpus(node)
        if used + pod.gpus <= self._settings.gpus_per_node:
            patch = pods.pin_patch(pod, self._settings.pool, rank, node)
            self._pool.trust(node, pod)
            self._patch(pod, f"pin {pod.name} to {node}", patch, (node, pod.gpus), urgent=urgent)
            return
        # Whoever deleted them, the pool's own pods get no longer than the policy's grace.
        for other in holders:
            if other.pinned and other.terminating:
                self._delete(other, detach=False)

    def _detach(self, pod: Pod) -> None:
        """The Job controller counts a failure a second after it sees one. This comes first."""
        if pod.ended and not pod.terminating:
            self._delete(pod, detach=not pod.retired)
        elif not pod.retired and pod.uid not in self._undetachable:
            send = partial(self._send_detach, pod)
            summary = f"detach {pod.name} from its owner"
            self._writer.submit(Write(pod.uid, pod.workload, summary, send, self._cache.pods))

    def _delete(self, pod: Pod, *, detach: bool) -> None:
        node = self._cache.nodes.items.get(str(pod.node))
        grace_s = min(pod.grace_s, int(self._ledger.scheduler.policy.eviction_grace_s))
        if pod.bound and not (node and node.ready):
            grace_s = 0  # No kubelet will ever report it gone.
        elif pod.bound:
            grace_s = max(grace_s, 1)  # With 0 the node would look vacant while the pod still ran.
        if pod.terminating and pod.grace_s <= grace_s:
            return

        def send() -> Json:
            if detach:
                self._send_detach(pod)
            if pod.bound and not grace_s and pod.uid in self._undetachable:
                self._api.call("PATCH", pod.path, pods.untrack_patch(pod))
            options = {"gracePeriodSeconds": grace_s, "preconditions": {"uid": pod.uid}}
            return self._api.call("DELETE", pod.path, options)

        summary = f"delete {pod.name} from {pod.node}"
        self._writer.submit(Write(pod.uid, pod.workload, summary, send, self._cache.pods))

    def _send_detach(self, pod: Pod) -> Json:
        try:
            return self._api.call("PATCH", pod.path, pods.detach_patch(pod))
        except ApiError as error:
            if not _is_forbidden_by_a_rule(error):
                raise
            self._undetachable.append(pod.uid)
            return {"kind": "Status"}

    def _patch(
        self,
        pod: Pod,
        summary: str,
        patch: Json,
        claim: tuple[str, int] | None = None,
        *,
        urgent: bool = True,
    ) -> None:
        send = partial(self._api.call, "PATCH", pod.path, patch)
        write = Write(pod.uid, pod.workload, summary, send, self._cache.pods, claim)
        self._writer.submit(write, urgent=urgent)


def _path(workload: KueueWorkload | Outsider) -> str:
    return "{}/namespaces/{}/workloads/{}".format(names.KUEUE_API, *workload.key.split("/"))


def _is_forbidden_by_a_rule(error: ApiError) -> bool:
    """Whether an admission rule refused a patch, so that to try again is pointless.

    The authorizer answers 403 too, as for a moment while an API server starts, and only its words
    differ. A delete without the patch counts as the pod's failure, and that can end its Job.
    """
    return error.status in (400, 403, 422) and " cannot patch resource " not in str(error)
