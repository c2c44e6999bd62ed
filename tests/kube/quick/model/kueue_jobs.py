"""Kueue's integrations: a Workload for each Job, JobSet and pod group, which it obeys."""

from collections import defaultdict
from functools import partial

from rackslice._kube import names
from tests.kube.objects import GPU
from tests.kube.quick.model import raw
from tests.kube.quick.model.admission import (
    KUEUE_FINALIZER,
    KUEUE_GATE,
    QUEUE,
    is_elastic,
    with_templates,
)
from tests.kube.quick.model.clock import MOMENT_S
from tests.kube.quick.model.kueue import holds_quota, size_of

PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
GROUP = "kueue.x-k8s.io/pod-group-name"
_PRIORITIES = {None: 0, "high": 100}


def may_run(workload):
    admitted = holds_quota(workload) and raw.holds(workload, "Admitted")
    return admitted and not raw.holds(workload, "Evicted")


class Integrations:
    def __init__(self, server, clock):
        self._server, self._clock = server, clock
        for plural in ("jobs", "jobsets", "workloads"):
            server.watchers[plural].append(lambda old, new: clock.queue(4 * MOMENT_S, self._sync))
        server.watchers["pods"].append(self._pod_changed)

    def _pod_changed(self, old, new):
        pod = new or old
        if GROUP in raw.labels_of(pod) or _has_gate(pod, names.KUEUE_ELASTIC):
            self._clock.queue(4 * MOMENT_S, self._sync)

    def _sync(self):
        server = self._server
        for job in server.all("jobs") + server.all("jobsets"):
            if QUEUE in raw.labels_of(job):
                self._sync_job(job)
        groups = defaultdict(list)
        for pod in server.all("pods"):
            if group := raw.labels_of(pod).get(GROUP):
                groups[pod["metadata"]["namespace"], group].append(pod)
        for (namespace, name), pods in groups.items():
            self._sync_group(server.get("workloads", name, namespace), name, pods)

    def _sync_job(self, job):
        server = self._server
        owned = server.owned_by(job, "Workload")
        workloads = sorted((w for w in owned if not raw.holds(w, "Finished")), key=size_of)
        if raw.finished(job):
            for workload in workloads:
                server.set_condition(workload, "Finished", "True")
            return
        if not workloads:
            self._create_for(job)
            return
        workload = workloads[0]
        if is_elastic(job) and self._resize(job, workloads):
            return
        if may_run(workload):
            if job["spec"]["suspend"]:
                started = with_templates(job, partial(self._flavored, workload))
                server.update(job, {"spec": {**started["spec"], "suspend": False}})
            for pod in server.owned_by(job, "Pod") if len(workloads) == 1 else ():
                self._ungate(pod, names.KUEUE_ELASTIC)
        elif holds_quota(workload) and not raw.holds(workload, "Evicted"):
            pass  # Its checks are pending. An elastic Job runs on meanwhile.
        elif not job["spec"]["suspend"]:
            server.update(job, {"spec": {"suspend": True}})
        elif not any(
            e.get("status", {}).get("active") for e in [job, *server.owned_by(job, "Job")]
        ):
            self._unreserve(workload)

    def _resize(self, job, workloads):
        """A smaller size is taken at once. A larger one is a second Workload, which queues."""
        size, (first, *larger) = job["spec"]["parallelism"], workloads
        if larger and size_of(larger[0]) != size:
            self._server.delete(larger[0])
        elif size > size_of(first) and holds_quota(first) and not larger:
            self._create_for(job)
        elif size != size_of(first) and not larger:
            pod_sets = [{**first["spec"]["podSets"][0], "count": size}]
            self._server.update(first, {"spec": {"podSets": pod_sets}})
        else:
            return False
        return True

    def _sync_group(self, workload, name, pods):
        server = self._server
        if workload is None:
            total = int(raw.annotations_of(pods[0])["kueue.x-k8s.io/pod-group-total-count"])
            if sum(map(raw.live, pods)) == total:
                metadata = {
                    "name": name,
                    "annotations": {"kueue.x-k8s.io/is-group-workload": "true"},
                    "ownerReferences": [raw.reference(pod, controller=False) for pod in pods],
                }
                self._create(pods[0], metadata, [("main", total, {"spec": pods[0]["spec"]})])
                return
        elif may_run(workload) and any(map(raw.live, pods)):
            for pod in pods:
                self._ungate(pod, KUEUE_GATE, self._flavored(workload, pod)["spec"])
        elif raw.holds(workload, "Evicted") or not any(map(raw.live, pods)):
            for pod in filter(raw.live, pods):
                server.delete(pod)
            server.delete(workload)
        for pod in pods if workload is None else ():
            if not raw.live(pod):
                server.drop_finalizer(pod, KUEUE_FINALIZER)

    def _create_for(self, job):
        parts = job["spec"].get("replicatedJobs") or [{"name": "main", "template": job}]
        pod_sets = [
            (part["name"], part.get("replicas", 1) * spec["parallelism"], spec["template"])
            for part in parts
            for spec in [part["template"]["spec"]]
        ]
        prefix = f"{job['kind'].lower()}-{raw.name_of(job)}-"
        self._create(
            job, {"generateName": prefix, "ownerReferences": [raw.reference(job)]}, pod_sets
        )

    def _create(self, source, metadata, pod_sets):
        labels = raw.labels_of(source)
        spec = {
            "active": True,
            "queueName": labels[QUEUE],
            "priority": _PRIORITIES[labels.get(PRIORITY_CLASS)],
            "podSets": [
                {"name": name, "count": count, "template": template}
                for name, count, template in pod_sets
            ],
        }
        head = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "status": {}}
        metadata = {**metadata, "namespace": source["metadata"]["namespace"]}
        self._server.create({**head, "metadata": metadata, "spec": spec})

    def _flavored(self, workload, template):
        """The flavor's labels and tolerations reach the pods, but not the Workload's templates."""
        name = workload["status"]["admission"]["podSetAssignments"][0]["flavors"][GPU]
        flavor = self._server.get("resourceflavors", name)["spec"]
        own = template["spec"].get("tolerations", [])
        tolerations = own + [each for each in flavor.get("tolerations", ()) if each not in own]
        spec = {"nodeSelector": flavor.get("nodeLabels", {}), "tolerations": tolerations}
        added = {"spec": {key: each for key, each in spec.items() if each}}
        for check in workload["status"]["admissionChecks"]:
            for update in check.get("podSetUpdates", ()):
                if "labels" in update and GPU in raw.requests(template["spec"]):
                    added["metadata"] = {"labels": update["labels"]}
        return raw.merged(template, added)

    def _ungate(self, pod, gate, spec=None):
        if _has_gate(pod, gate):
            gates = [each for each in pod["spec"]["schedulingGates"] if each["name"] != gate]
            self._server.update(pod, {"spec": {**(spec or {}), "schedulingGates": gates or None}})

    def _unreserve(self, workload):
        if holds_quota(workload):
            lost = [{"type": kind, "status": "False"} for kind in ("QuotaReserved", "Admitted")]
            conditions = [*lost, raw.condition(workload, "Evicted")]
            self._server.update(workload, {"status": {"admission": None, "conditions": conditions}})


def _has_gate(pod, name):
    return {"name": name} in pod["spec"].get("schedulingGates", ())
