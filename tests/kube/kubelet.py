"""The only stand-in: it starts bound pods and ends deleted ones, and watches all that happens."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from rackslice._kube.client.api import ApiError
from rackslice._kube.client.events import timestamp
from rackslice._kube.client.watch import Table
from tests.kube.control_plane import NODE_GRACE_S

IGNORES_SIGTERM = "test/ignores-sigterm"
GPU = "nvidia.com/gpu"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_HEARTBEAT_S = NODE_GRACE_S / 6


def path_of(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _slim(pod):
    pod["metadata"].pop("managedFields", None)
    return pod


class Kubelet:
    """Every node's kubelet, but for those in `dead`."""

    def __init__(self, api, *, heartbeats=True):
        self._api = api
        self._heartbeats = heartbeats
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._workers = ThreadPoolExecutor(8)
        self._table = Table("/api/v1/pods", _slim, self._changed)
        self._begun = set()
        self._holders = {}
        self.nodes = set()
        self.dead = set()
        self.faults = {}
        """By node, what becomes of a new pod: "refused", "ignored" or "never created"."""
        self.bound_at = {}
        self.overbooked = []
        """Every time that pods for more than a node's GPUs were pinned or bound to it."""

    def __enter__(self):
        arguments = self._api, self._under_lock, self._stop, lambda error: None
        threading.Thread(target=self._table.follow, args=arguments, daemon=True).start()
        if self._heartbeats:
            threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._workers.shutdown(cancel_futures=True)

    def pods(self):
        with self._lock:
            return list(self._table.items.values())

    def end(self, pod, phase):
        """As when its containers exit. Without Ready=False, a Job would skip its back-off."""
        code, reason = (0, "Completed") if phase == "Succeeded" else (143, "Error")
        state = {"terminated": {"exitCode": code, "reason": reason, "finishedAt": timestamp()}}
        self._report(pod, phase, state, only_from=("Pending", "Running"))

    def revive(self, nodes):
        """These kubelets are back, and deal with what happened while they were dead."""
        nodes = self.dead.intersection(nodes)
        self.dead -= nodes
        if self._heartbeats:
            list(self._workers.map(self._renew, nodes))
        with self._lock:
            for pod in self._table.items.values():
                if pod["spec"].get("nodeName") in nodes:
                    self._changed(pod, pod)

    def _beat(self):
        began = time.monotonic()
        with ThreadPoolExecutor(16) as pool:
            while not self._stop.wait(began + _HEARTBEAT_S - time.monotonic()):
                began = time.monotonic()
                list(pool.map(self._renew, self.nodes - self.dead))

    def _renew(self, node):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = {"metadata": {"name": node}, "spec": {"holderIdentity": node, "renewTime": now}}
        with contextlib.suppress(ApiError):
            try:
                self._api.call("PATCH", f"{LEASES}/{node}", lease)
            except ApiError as error:
                if error.status == 404:
                    self._api.call("POST", LEASES, lease)

    def _under_lock(self, call):
        with self._lock:
            call()

    def _changed(self, old, new):
        self._account(old, new)
        node = new and new["spec"].get("nodeName")
        if not node or self._stop.is_set():
            return
        uid, deadline = new["metadata"]["uid"], new["metadata"].get("deletionTimestamp")
        self.bound_at.setdefault(uid, time.monotonic())
        if node in self.dead or (uid, deadline) in self._begun:
            return
        self._begun.add((uid, deadline))
        if deadline is None:
            self._workers.submit(self._persist, self._start, new)
        elif IGNORES_SIGTERM in new["metadata"].get("annotations", {}) and not ended(new):
            wait_s = datetime.fromisoformat(deadline).timestamp() - time.time()
            timer = threading.Timer(wait_s, self._persist, (self._remove, new))
            timer.daemon = True
            timer.start()
        else:
            self._workers.submit(self._persist, self._remove, new)

    def _account(self, old, new):
        for pod in filter(None, (old, new)):
            metadata, spec = pod["metadata"], pod["spec"]
            pinned = metadata.get("annotations", {}).get("rackslice.io/node")
            holders = self._holders.setdefault(spec.get("nodeName") or pinned, {})
            holders.pop(metadata["uid"], None)
            waiting = pinned and "deletionTimestamp" not in metadata
            if pod is new and pinned and not ended(pod) and (spec.get("nodeName") or waiting):
                gpus = int(spec["containers"][0].get("resources", {}).get("limits", {}).get(GPU, 0))
                holders[metadata["uid"]] = metadata["name"], gpus
                if sum(gpus for _, gpus in holders.values()) > 4:
                    self.overbooked.append((pinned, list(holders.values())))

    def _persist(self, step, pod):
        """Through an outage of the API server, but not when the pod has gone."""
        while not self._stop.is_set():
            try:
                return step(pod)
            except ApiError as error:
                if error.status in (404, 409, 422):
                    return None
                time.sleep(0.2)
        return None

    def _start(self, pod):
        match self.faults.get(pod["spec"]["nodeName"]):
            case None:
                self._report(pod, "Running", {"running": {"startedAt": timestamp()}})
            case "never created":
                self._report(pod, "Pending", {"waiting": {"reason": "ContainerCreating"}})
            case "refused":
                message = "Pod was rejected: Allocate failed due to no healthy devices present"
                status = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
                self._post(pod, lambda pod: {**status, "message": message}, ("Pending",))

    def _remove(self, pod):
        if not ended(pod):
            with contextlib.suppress(ApiError):
                self.end(pod, "Failed")
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._api.call("DELETE", path_of(pod), options)

    def _report(self, pod, phase, state, only_from=("Pending",)):
        ready = phase == "Running"
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": timestamp()}
        container = {"state": state, "ready": ready, "restartCount": 0, "imageID": ""}

        def status(pod):
            # Such as DisruptionTarget, which says that the pod was evicted.
            others = (it for it in pod["status"].get("conditions", ()) if it["type"] != "Ready")
            containers = [
                {"name": it["name"], "image": it["image"], **container}
                for it in pod["spec"]["containers"]
            ]
            conditions = [*others, condition]
            return {"phase": phase, "conditions": conditions, "containerStatuses": containers}

        self._post(pod, status, only_from)

    def _post(self, pod, status, only_from):
        """`status` is asked again if someone else has written the pod meanwhile."""
        uid = pod["metadata"]["uid"]
        while pod["metadata"]["uid"] == uid and pod["status"]["phase"] in only_from:
            patch = {
                "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
                "status": {"startTime": pod["status"].get("startTime", timestamp()), **status(pod)},
            }
            try:
                self._api.call("PATCH", path_of(pod) + "/status", patch)
                return
            except ApiError as error:
                if error.status != 409:
                    raise
            pod = self._api.call("GET", path_of(pod))
