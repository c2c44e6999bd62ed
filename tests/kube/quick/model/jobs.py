"""The Job controller and the JobSet controller."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.kube.quick.model import raw
from tests.kube.quick.model.clock import MOMENT_S

JOBSET = "jobset.sigs.k8s.io/"
_OWNER = "batch.kubernetes.io/controller-uid"
_TRACKING = "batch.kubernetes.io/job-tracking"
_BATCH_S = 1


@dataclass
class _Tally:
    succeeded: set = field(default_factory=set)
    failures: Counter = field(default_factory=Counter)
    failed_at: dict = field(default_factory=dict)


class Jobs:
    """A pod is counted once, when its finalizer is removed. Every Job is taken to be Indexed."""

    def __init__(self, server, clock):
        self._server, self._clock = server, clock
        self._tallies = defaultdict(_Tally)
        server.watchers["jobs"].append(self._job_changed)
        server.watchers["pods"].append(self._pod_changed)

    def _job_changed(self, old, new):
        if new and (old is None or old["spec"] != new["spec"]):
            self._clock.queue(MOMENT_S, self._sync, new["metadata"]["namespace"], raw.name_of(new))

    def _pod_changed(self, old, new):
        pod = new or old
        owner, namespace = raw.owner_of(pod), pod["metadata"]["namespace"]
        if owner.get("kind") != "Job":
            return
        job = self._server.get("jobs", owner["name"], namespace)
        if job and raw.uid_of(job) == owner["uid"]:
            self._clock.queue(_BATCH_S, self._sync, namespace, owner["name"])
        else:
            self._clock.after(MOMENT_S, self._server.drop_finalizer, pod, _TRACKING)

    def _sync(self, namespace, name):
        server = self._server
        job = server.get("jobs", name, namespace)
        if job is None or raw.finished(job):
            return
        spec, tally = job["spec"], self._tallies[raw.uid_of(job)]
        pods = self._claim(job)
        waits = spec.get("podReplacementPolicy") == "Failed"
        for pod in pods:
            self._count(pod, tally, only_ended=waits)
        per_index, size = spec.get("backoffLimitPerIndex"), spec.get("completions", 1)
        lost = set()
        if per_index is not None:
            lost = {index for index, count in tally.failures.items() if count > per_index}
        left = [index for index in range(size) if index not in tally.succeeded | lost]
        limit = spec.get("backoffLimit", 6 if per_index is None else 2**31)
        failed = tally.failures.total() > limit or (lost and not left)
        wanted = [] if failed or spec.get("suspend") else left[: spec.get("parallelism", 1)]
        for pod in pods:
            if raw.live(pod) and _index(pod) not in wanted:
                server.drop_finalizer(pod, _TRACKING)
                server.delete(pod)
        present = {_index(pod) for pod in pods if raw.live(pod) or (waits and not raw.ended(pod))}
        for index in wanted:
            if index not in present:
                if (wait_s := self._back_off_s(tally, index, per_index is not None)) > 0:
                    self._clock.queue(wait_s, self._sync, namespace, name)
                else:
                    server.create(_pod(job, index))
        status = {
            "active": sum(map(raw.live, server.owned_by(job, "Pod"))) or None,
            "failed": tally.failures.total() or None,
            "succeeded": len(tally.succeeded) or None,
            "failedIndexes": None if per_index is None else _ranges(lost),
        }
        server.update(job, {"status": status})
        if failed or not left:
            server.set_condition(job, "Failed" if failed else "Complete", "True")

    def _claim(self, job):
        """Its pods. One that the selector no longer matches is let go, and never counted."""
        pods = []
        for pod in self._server.owned_by(job, "Pod"):
            if raw.labels_of(pod).get(_OWNER) == raw.uid_of(job):
                pods.append(pod)
            else:
                self._server.update(pod, {"metadata": {"ownerReferences": None}})
                self._server.drop_finalizer(pod, _TRACKING)
        return pods

    def _count(self, pod, tally, *, only_ended):
        over = raw.ended(pod) if only_ended else not raw.live(pod)
        if not over or _TRACKING not in pod["metadata"].get("finalizers", ()):
            return
        if pod["status"]["phase"] == "Succeeded":
            tally.succeeded.add(_index(pod))
        else:
            tally.failures[_index(pod)] += 1
            tally.failed_at[_index(pod)] = self._clock.now
        self._server.drop_finalizer(pod, _TRACKING)

    def _back_off_s(self, tally, index, per_index):
        count = tally.failures[index] if per_index else tally.failures.total()
        if not count:
            return 0
        last = tally.failed_at[index] if per_index else max(tally.failed_at.values())
        return last + min(10 * 2 ** (count - 1), 600) - self._clock.now


def _index(pod):
    return int(raw.labels_of(pod)[raw.INDEX])


def _ranges(indexes):
    """Such as "1,3-5"."""
    runs = itertools.groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0])
    spans = ([index for _, index in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _pod(job, index):
    name, uid = raw.name_of(job), raw.uid_of(job)
    labels = {_OWNER: uid, "controller-uid": uid, "batch.kubernetes.io/job-name": name}
    metadata = {
        "generateName": f"{name}-{index}-",
        "namespace": job["metadata"]["namespace"],
        "labels": {**labels, "job-name": name, raw.INDEX: str(index)},
        "annotations": {raw.INDEX: str(index)},
        "ownerReferences": [raw.reference(job)],
        "finalizers": [_TRACKING],
    }
    head = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    return raw.merged(job["spec"]["template"], head)


class JobSets:
    """With the default failure policy: when one Job fails, the set does."""

    def __init__(self, server, clock):
        self._server = server
        for plural in ("jobsets", "jobs"):
            server.watchers[plural].append(lambda old, new: clock.queue(MOMENT_S, self._sync))

    def _sync(self):
        server = self._server
        for jobset in server.all("jobsets"):
            jobs = {raw.name_of(job): job for job in server.owned_by(jobset, "Job")}
            if raw.finished(jobset):
                for job in jobs.values():
                    if not raw.finished(job):
                        server.delete(job)
                continue
            for wanted in _children(jobset):
                if job := jobs.get(raw.name_of(wanted)):
                    server.update(job, {"spec": wanted["spec"]})
                else:
                    server.create(wanted)
            if any(raw.holds(job, "Failed") for job in jobs.values()):
                server.set_condition(jobset, "Failed", "True")
            elif jobs and all(map(raw.finished, jobs.values())):
                server.set_condition(jobset, "Completed", "True")


def _children(jobset):
    name = raw.name_of(jobset)
    for part in jobset["spec"]["replicatedJobs"]:
        for index in range(part["replicas"]):
            marks = {
                JOBSET + "jobset-name": name,
                JOBSET + "jobset-uid": raw.uid_of(jobset),
                JOBSET + "replicatedjob-name": part["name"],
                JOBSET + "job-index": str(index),
            }
            marked = {"labels": marks, "annotations": marks}
            metadata = {
                "name": f"{name}-{part['name']}-{index}",
                "namespace": jobset["metadata"]["namespace"],
                "ownerReferences": [raw.reference(jobset)],
                **marked,
            }
            spec = {
                "suspend": bool(jobset["spec"].get("suspend")),
                "template": {"metadata": marked},
            }
            head = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
            yield raw.merged(part["template"], head)
