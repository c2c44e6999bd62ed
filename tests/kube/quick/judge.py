"""Judges of the controller that see only the cluster's objects, and nothing that it stores."""

import math
from collections import defaultdict

from tests.kube.objects import GPU, RACK
from tests.kube.quick.model import raw
from tests.kube.quick.model.kueue import holds_quota, size_of
from tests.kube.quick.model.kueue_jobs import GROUP, may_run

_GATE = {"name": "pool.rackslice.io/default"}
_UNREADY_S = 60
# A decision may be carried out this late, after a restart and failed writes.
_LATE_S = 45


def _gpus(pod):
    return raw.requests(pod["spec"]).get(GPU, 0)


def _gated(pod):
    return _GATE in pod["spec"].get("schedulingGates", ())


class Bookings:
    """No pod may be let through to a node whose GPUs the pool's other pods hold or await."""

    def __init__(self, server):
        self._holders = defaultdict(dict)
        self.twice = []
        server.watchers["pods"].append(self._changed)

    def _changed(self, old, new):
        if old is None or not (node := raw.pin_of(new or old)):
            return
        holders, name = self._holders[node], raw.name_of(old)
        if new is None or raw.ended(new) or (raw.terminating(new) and not raw.node_of(new)):
            holders.pop(name, None)
        elif _gated(old) and not _gated(new):
            holders[name] = _gpus(new)
            if sum(holders.values()) > 4:
                self.twice.append((node, list(holders)))


class Deletions:
    """Each running pod that the controller takes from its Job or deletes needs an excuse.

    It knows nothing of movable or elastic workloads, checkpoints or a drain's deadline.
    """

    def __init__(self, server, clock):
        self._server, self._clock = server, clock
        self._condemned = {}
        self._troubled = {}
        self._unready_since = {}
        self._crashed = {}
        self._hurt_at = {}
        self._workload_of = {}
        self._demanded_at = -math.inf
        self.needless = []
        server.watchers["nodes"].append(self._node_changed)
        server.watchers["pods"].append(self._pod_changed)
        server.watchers["workloads"].append(self._workload_changed)

    def see(self, write):
        """Call it before the server does, even for a write that will fail."""
        plural, namespace, name, _ = self._server.locate(write.path)
        pod = self._server.get("pods", name, namespace) if plural == "pods" else None
        if pod is None or not raw.runs(pod):
            return
        detaches = write.method == "PATCH" and "labels" in write.body.get("metadata", {})
        detached = GROUP not in raw.labels_of(pod) and "job-name" not in raw.labels_of(pod)
        judged = detached and raw.uid_of(pod) in self._workload_of
        if (detaches or write.method == "DELETE") and not judged and not self._excused(pod):
            self.needless.append(f"{name} on {raw.node_of(pod)}")

    def _excused(self, pod):
        if raw.uid_of(pod) not in self._workload_of:
            return False
        mine, others = None, []
        for workload in filter(holds_quota, self._server.all("workloads")):
            if _name(workload) == self._workload_of[raw.uid_of(pod)]:
                mine = workload
            else:
                others.append(workload)
        if mine is None or not may_run(mine):
            return True
        if self._is_hurt(mine):
            self._hurt_at[_name(mine)] = self._clock.now
        # The last pod of a slice that moves may be deleted when the others already run again.
        if self._recent(self._hurt_at.get(_name(mine), -math.inf)):
            return True
        wanted = self._recent(self._demanded_at) or any(map(self._is_hurt, others))
        return mine["spec"]["queueName"] == "borrowers" and wanted

    def _is_hurt(self, workload):
        """Whether a rank has lost its node. A pod that crashed on a good node has not."""
        name = _name(workload)
        pods = [p for p in self._server.all("pods") if self._workload_of.get(raw.uid_of(p)) == name]
        if any(self._is_condemned(raw.node_of(pod)) for pod in pods if not raw.ended(pod)):
            return True
        whole = {_rank(pod) for pod in pods if raw.runs(pod) and _workload(pod)}
        for rank, (node, when) in self._crashed.get(name, {}).items():
            if self._troubled.get(node, -math.inf) < when - _LATE_S:
                whole.add(rank)
        return len(whole) < size_of(workload)

    def _is_condemned(self, node):
        unready_s = self._clock.now - self._unready_since.get(node, math.inf)
        return unready_s >= _UNREADY_S or self._recent(self._condemned.get(node, -math.inf))

    def _recent(self, when):
        return self._clock.now - when <= _LATE_S

    def _node_changed(self, old, new):
        """Each mark is the time until which it held: infinite while it does."""
        name, now = raw.name_of(new or old), self._clock.now
        ready = new and raw.condition(new, "Ready")["status"]
        gpus = new and int(new["status"]["allocatable"][GPU])
        faulty = new and any(c["type"] != "Ready" for c in new["status"]["conditions"])
        sure = not new or faulty or ready == "Unknown" or 0 < gpus < 4
        doubt = sure or ready != "True" or not gpus or new["spec"] or RACK not in raw.labels_of(new)
        if ready != "True":
            self._unready_since.setdefault(name, now)
        elif now - self._unready_since.pop(name, now) >= _UNREADY_S:
            self._condemned[name] = now
        for marks, holds in ((self._condemned, sure), (self._troubled, doubt)):
            if holds or name in marks:
                marks[name] = math.inf if holds else min(marks[name], now)

    def _pod_changed(self, old, new):
        if old is None and _gated(new):
            self._workload_of[raw.uid_of(new)] = _workload(new)
        elif new and raw.node_of(new) and raw.uid_of(new) not in self._workload_of:
            self._troubled[raw.node_of(new)] = math.inf
        elif old and new and raw.runs(old) and raw.ended(new) and not raw.terminating(new):
            crash = raw.node_of(new), self._clock.now
            self._crashed.setdefault(_workload(new), {})[_rank(new)] = crash
        elif old and new and _gated(old) and not _gated(new):
            self._crashed.get(_workload(new), {}).pop(_rank(new), None)

    def _workload_changed(self, old, new):
        if any(each and holds_quota(each) and not may_run(each) for each in (old, new)):
            self._demanded_at = self._clock.now


def _name(workload):
    return raw.owner_of(workload).get("name", raw.name_of(workload))


def _workload(pod):
    labels = raw.labels_of(pod)
    return labels.get("jobset.sigs.k8s.io/jobset-name") or labels.get("job-name", labels.get(GROUP))


def _rank(pod):
    return pod["metadata"].get("generateName", raw.name_of(pod))
