"""Every node's kubelet, and the ways in which one goes wrong."""

from ipaddress import ip_network

from tests.kube.kubelet import IGNORES_SIGTERM
from tests.kube.quick.model import raw
from tests.kube.quick.model.binder import lacking
from tests.kube.quick.model.clock import MOMENT_S

_START_S = 0.25
_EXIT_S = 0.5


class Kubelets:
    """Each set holds the names of nodes."""

    def __init__(self, server, clock):
        self._server, self._clock = server, clock
        self._addresses = ip_network("10.0.0.0/8").hosts()
        self.dead = set()
        """They do nothing, whatever their Node says."""
        self.refusing = set()
        """They fail each new pod with UnexpectedAdmissionError."""
        self.stuck = {}
        """They accept pods, whose containers then wait for ever, for this reason."""
        server.watchers["pods"].append(self._pod_changed)

    def revive(self, node):
        self.dead.discard(node)
        self.refusing.discard(node)
        self.stuck.pop(node, None)
        for pod in self._server.pods_on(node):
            self._pod_changed(None, pod)
            if raw.runs(pod):
                self._server.set_condition(pod, "Ready", "True")

    def end(self, pod, phase="Failed"):
        """Its containers exit. Other conditions, such as DisruptionTarget, stay."""
        state = {"terminated": {"exitCode": int(phase == "Failed")}}
        self._report(pod, phase, state)

    def _pod_changed(self, old, new):
        if new is None or not raw.node_of(new):
            return
        grace_s = new["metadata"].get("deletionGracePeriodSeconds")
        if grace_s is None:
            if old is None or not raw.node_of(old):
                self._clock.after(MOMENT_S, self._step, self._admit, new)
        elif old is None or grace_s != old["metadata"].get("deletionGracePeriodSeconds"):
            slow = IGNORES_SIGTERM in raw.annotations_of(new)
            self._clock.after(grace_s if slow else _EXIT_S, self._step, self._stop, new)

    def _step(self, step, pod):
        pod = self._server.latest(pod)
        node = pod and self._server.get("nodes", raw.node_of(pod))
        if node and raw.name_of(node) not in self.dead:
            step(pod, node)

    def _admit(self, pod, node):
        if not raw.live(pod) or pod["status"]["phase"] != "Pending":
            return
        resource = "startTime" not in pod["status"] and lacking(self._server, pod, node)
        if resource or raw.name_of(node) in self.refusing:
            reason = f"OutOf{resource}" if resource else "UnexpectedAdmissionError"
            status = {"phase": "Failed", "reason": reason, "message": "Pod was rejected"}
            self._server.update(pod, {"status": {**status, "startTime": self._clock.stamp()}})
            return
        waiting = self.stuck.get(raw.name_of(node))
        self._report(pod, "Pending", {"waiting": {"reason": waiting or "ContainerCreating"}})
        if not waiting:
            self._clock.after(_START_S, self._step, self._start, pod)

    def _start(self, pod, node):
        if raw.live(pod):
            self._report(pod, "Running", {"running": {"startedAt": self._clock.stamp()}})

    def _stop(self, pod, node):
        if not raw.ended(pod):
            self.end(pod)
        self._server.delete(pod, 0)

    def _report(self, pod, phase, state):
        ready = phase == "Running"
        container = {"name": "main", "state": state, "ready": ready, "restartCount": 0}
        started = pod["status"].get("startTime", self._clock.stamp())
        status = {"phase": phase, "startTime": started, "containerStatuses": [container]}
        status["podIP"] = pod["status"].get("podIP") or str(next(self._addresses))
        self._server.update(pod, {"status": status})
        self._server.set_condition(pod, "Ready", str(ready))
