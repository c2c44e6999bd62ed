"""Making the cluster match the stored state: Kueue's answers, a Job's size, and pods."""

from functools import partial

from rackslice import ActionKind
from rackslice._kube import names, pods
from rackslice._kube.cache import Cache
from rackslice._kube.client.api import Api, ApiError, Json
from rackslice._kube.client.writer import Write, Writer
from rackslice._kube.elastic import parallelism_for
from rackslice._kube.kueue import workloads as kueue
from rackslice._kube.kueue.workloads import Ticket
from rackslice._kube.ledger import Ledger
from rackslice._kube.owners import Owner, resize_patch
from rackslice._kube.pods import Pod
from rackslice._kube.quota import Verdict
from rackslice._kube.survey import survey
from rackslice._kube.workload import Workload


class Effects:
    """Decides nothing, and touches only what differs."""

    def __init__(self, api: Api, cache: Cache, ledger: Ledger, writer: Writer) -> None:
        self._api = api
        self._cache = cache
        self._ledger = ledger
        self._writer = writer

    def activate_check(self) -> None:
        for name, check in self._cache.checks.items.items():
            if not check.active:
                path = f"{names.KUEUE_API}/admissionchecks/{name}/status"
                send = partial(self._api.call, "PATCH", path, kueue.activate_patch())
                summary = f"activate the AdmissionCheck {name}"
                self._writer.submit(Write(path, None, summary, send, self._cache.checks))

    def reactivate_parked(self) -> None:
        for path, parked in self._cache.parked.items():
            if parked.due <= self._ledger.now:
                send = partial(self._api.call, "PATCH", path, kueue.reactivate_patch(parked))
                self._writer.submit(
                    Write(path, None, f"reactivate {path}", send, self._cache.tickets)
                )

    def carry_out(self, key: str, verdict: Verdict | None) -> None:
        ledger, workload = self._ledger, self._cache.workload(key)
        owner, ticket = workload.owner, workload.ticket
        if verdict and ticket:
            self._answer(ticket, verdict)
        for pod in workload.pods if ticket else ():
            if pod.gates == 1 and pod.live and not pod.gpus:
                self._patch(pod, f"ungate {pod.name}", pods.ungate_patch(pod))
        record = ledger.records.get(key)
        if record is None:
            return
        if record.evicted or record.uid != workload.uid:
            for pod in workload.all_pods:
                if pod.owner_uid == record.uid and pod.node and (record.evicted or pod.retired):
                    self._retire(workload, pod)
            return
        if not ledger.placed(key):
            return
        nodes = ledger.scheduler.nodes_of(key)
        found = survey(workload, nodes)
        if ticket and owner and owner.resizable:
            self._resize(owner, parallelism_for(owner, ticket, found, len(nodes)))
        for pod in found.misplaced:
            self._retire(workload, pod)
        starting = record.disrupted is not None and record.disrupted[0] == ActionKind.START
        for rank, pod in found.pinnable.items() if ticket else ():
            self._pin(pod, rank, str(nodes[rank]), urgent=not starting)

    def _answer(self, ticket: Ticket, verdict: Verdict) -> None:
        if verdict.state == "Ready" and not ticket.pending:
            return
        if verdict.state == "Requeue" or ticket.check is None:
            path, patch = ticket.path, kueue.deactivate_patch(ticket, verdict.delay_s)
            summary = f"deactivate the Workload {ticket.key}: {verdict.message}"
        else:
            version = self._cache.tickets.versions[ticket.key]
            path = ticket.path + "/status"
            patch = kueue.answer_patch(ticket, version, verdict.state, verdict.message)
            summary = f"answer {verdict.state} for the Workload {ticket.key}: {verdict.message}"
        send = partial(self._api.call, "PATCH", path, patch)
        self._writer.submit(Write(ticket.path, ticket.workload, summary, send, self._cache.tickets))

    def _resize(self, owner: Owner, size: int) -> None:
        if patch := resize_patch(owner, size):
            path = "/apis/batch/v1/namespaces/{namespace}/jobs/{name}".format(**owner.reference)
            send = partial(self._api.call, "PATCH", path, patch)
            summary = f"resize {owner.key} to {size}"
            self._writer.submit(Write(path, owner.key, summary, send, self._cache.jobs))

    def _pin(self, pod: Pod, rank: int, node: str, *, urgent: bool) -> None:
        """Only onto a node that has room now. That is what orders one node's actions."""
        if self._writer.busy(pod.uid):
            return
        settings = self._ledger.settings
        occupants = self._cache.occupants(node)
        used = sum(other.gpus for other in occupants) + self._writer.claimed_gpus(node)
        if used + pod.gpus <= settings.gpus_per_node:
            patch = pods.pin_patch(pod, settings.pool, rank, node)
            self._patch(pod, f"pin {pod.name} to {node}", patch, (node, pod.gpus), urgent=urgent)
            return
        # Whoever deleted them, the pool's own pods get no longer than the policy's grace.
        for other in occupants:
            if other.workload and other.terminating:
                self._delete(other, detach=False)

    def _retire(self, workload: Workload, pod: Pod) -> None:
        if not pod.ended:
            self._delete(pod, detach=not (workload.plain or pod.retired or pod.terminating))

    def _delete(self, pod: Pod, *, detach: bool) -> None:
        node = self._cache.nodes.items.get(str(pod.node))
        grace_s = min(pod.grace_s, int(self._ledger.scheduler.policy.eviction_grace_s))
        if node and node.ready != "True":
            grace_s = 0  # No kubelet will ever report it gone.
        elif pod.bound:
            grace_s = max(grace_s, 1)  # With 0 the node would look vacant while the pod still ran.
        if pod.terminating and pod.grace_s <= grace_s:
            return

        def send() -> Json:
            if detach:
                try:
                    self._api.call("PATCH", pod.path, pods.detach_patch(pod))
                except ApiError as error:
                    if not _is_forbidden_by_a_rule(error):
                        raise
            options = {"gracePeriodSeconds": grace_s, "preconditions": {"uid": pod.uid}}
            return self._api.call("DELETE", pod.path, options)

        summary = f"delete {pod.name} from {pod.node}"
        self._writer.submit(Write(pod.uid, pod.workload, summary, send, self._cache.pods))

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


def _is_forbidden_by_a_rule(error: ApiError) -> bool:
    """Whether an admission rule refused a patch, so that to try again is pointless.

    The authorizer answers 403 too, as for a moment while an API server starts, and only its words
    differ. A delete without the patch counts as the pod's failure, and that can end its Job.
    """
    return error.status in (400, 403, 422) and " cannot patch resource " not in str(error)
