"""Kueue's scheduler and its Workload controller: quota, preemption and admission checks."""

from collections import defaultdict

from tests.kube.objects import GPU
from tests.kube.quick.model import raw
from tests.kube.quick.model.clock import MOMENT_S


def holds_quota(workload):
    return raw.holds(workload, "QuotaReserved") and not raw.holds(workload, "Finished")


def size_of(workload):
    return sum(pod_set["count"] for pod_set in workload["spec"]["podSets"])


def _gpus(workload):
    return sum(
        pod_set["count"] * raw.requests(pod_set["template"]["spec"]).get(GPU, 0)
        for pod_set in workload["spec"]["podSets"]
    )


class Kueue:
    """BestEffortFIFO, on GPUs alone. A LocalQueue is its ClusterQueue's namesake."""

    def __init__(self, server, clock):
        self._server, self._clock = server, clock
        self._queued_at = {}
        self.preempted = []
        """The owner's name, for each time that a Workload was preempted."""
        for plural in ("workloads", "clusterqueues", "admissionchecks"):
            server.watchers[plural].append(lambda old, new: clock.queue(4 * MOMENT_S, self._sync))

    def _sync(self):
        by_queue = defaultdict(list)
        for workload in self._server.all("workloads"):
            self._queued_at.setdefault(raw.uid_of(workload), self._clock.now)
            if not raw.holds(workload, "Finished"):
                self._follow_checks(workload)
                by_queue[workload["spec"]["queueName"]].append(self._server.latest(workload))
        for name, workloads in by_queue.items():
            queue = self._server.get("clusterqueues", name)
            checks = [self._server.get("admissionchecks", each) for each in _checks(queue)]
            if all(check and raw.holds(check, "Active") for check in checks):
                self._schedule(queue, workloads)

    def _follow_checks(self, workload):
        if not holds_quota(workload) or raw.holds(workload, "Evicted"):
            return
        states = {check["state"] for check in workload["status"]["admissionChecks"]}
        if "Rejected" in states:
            workload = self._server.update(workload, {"spec": {"active": False}})
        if not workload["spec"]["active"]:
            self._evict(workload, "Deactivated")
        elif "Retry" in states:
            self._evict(workload, "AdmissionCheck")
        elif states <= {"Ready"}:
            self._server.set_condition(workload, "Admitted", "True")

    def _evict(self, workload, reason):
        """It keeps its quota until its job has stopped."""
        self._server.set_condition(workload, "Evicted", "True", reason=reason)
        checks = [self._pending(check["name"]) for check in workload["status"]["admissionChecks"]]
        self._server.update(workload, {"status": {"admissionChecks": checks}})

    def _pending(self, name):
        stamp = self._clock.stamp()
        return {"name": name, "state": "Pending", "message": "", "lastTransitionTime": stamp}

    def _order(self, workload):
        return -workload["spec"]["priority"], self._queued_at[raw.uid_of(workload)]

    def _schedule(self, queue, workloads):
        flavor = queue["spec"]["resourceGroups"][0]["flavors"][0]
        holders = [each for each in workloads if holds_quota(each)]
        free = flavor["resources"][0]["nominalQuota"] - sum(map(_gpus, holders))
        for workload in sorted(workloads, key=self._order):
            if holds_quota(workload) or not workload["spec"]["active"]:
                continue
            # The larger slice of an elastic Job takes over the quota of the smaller.
            owner = raw.owner_of(workload)
            replaced = [each for each in holders if owner and raw.owner_of(each) == owner]
            needed = _gpus(workload) - sum(map(_gpus, replaced))
            if needed <= free:
                free -= needed
                self._reserve(workload, queue, flavor["name"])
                for each in replaced:
                    self._server.set_condition(each, "Finished", "True")
            elif "preemption" in queue["spec"] and self._preempt(workload, holders, needed - free):
                return

    def _preempt(self, workload, holders, lacking):
        """At quota reservation, before any admission check has been asked."""
        priority = workload["spec"]["priority"]
        lower = [each for each in holders if each["spec"]["priority"] < priority]
        if sum(map(_gpus, lower)) < lacking:
            return False
        lower.sort(key=lambda each: (raw.holds(each, "Evicted"), self._order(each)), reverse=True)
        for victim in lower:
            if lacking > 0 and not raw.holds(victim, "Evicted"):
                self.preempted.append(raw.owner_of(victim).get("name", raw.name_of(victim)))
                self._evict(victim, "Preempted")
            lacking -= _gpus(victim)
        return True

    def _reserve(self, workload, queue, flavor):
        assignments = [
            {"name": each["name"], "count": each["count"], "flavors": {GPU: flavor}}
            for each in workload["spec"]["podSets"]
        ]
        stamp = {"lastTransitionTime": self._clock.stamp()}
        status = {
            "admission": {"clusterQueue": raw.name_of(queue), "podSetAssignments": assignments},
            "admissionChecks": [self._pending(name) for name in _checks(queue)],
            "conditions": [{"type": "QuotaReserved", "status": "True", **stamp}],
        }
        self._server.update(workload, {"status": status})


def _checks(queue):
    strategy = queue["spec"].get("admissionChecksStrategy", {})
    return [check["name"] for check in strategy.get("admissionChecks", ())]
