"""What happens to nodes, and what Kubernetes' node lifecycle and pod collector make of it."""

from tests.kube import objects
from tests.kube.objects import GPU
from tests.kube.quick.model import raw
from tests.kube.quick.model.admission import NOT_READY, UNREACHABLE
from tests.kube.quick.model.binder import tolerations_of

CORDON = "node.kubernetes.io/unschedulable"
_ORPHANED_S = 60


class Nodes:
    """Names are "r<rack>-n<node>". Each method takes any number of them."""

    def __init__(self, server, clock, kubelets):
        self._server, self._clock, self._kubelets = server, clock, kubelets
        self._made = {}
        self._tainted_at = {}

    @property
    def names(self):
        return list(self._made)

    def in_racks(self, *racks):
        return [name for name in self._made if name.partition("-")[0] in racks]

    def add_racks(self, count, *, size=18, labels=lambda rack: {}):
        first = len({name.partition("-")[0] for name in self._made})
        for rack in range(first, first + count):
            for index in range(size):
                name = f"r{rack}-n{index:02}"
                node = objects.node(name, f"r{rack}", labels(rack))
                self._made[name] = {"apiVersion": "v1", "kind": "Node", "spec": {}, **node}
                self._server.create(self._made[name])

    def patch(self, patch, *names):
        for node in self._present(names):
            self._server.update(node, patch)

    def label(self, key, value, *names):
        self.patch({"metadata": {"labels": {key: value}}}, *names)

    def offer_gpus(self, count, *names):
        self.patch({"status": {"allocatable": {GPU: str(count)}}}, *names)

    def fail(self, *names, condition="SysLogsXIDError"):
        """A GPU fault, as NVSentinel reports it. The kubelet lives on."""
        for node in self._present(names):
            self._server.set_condition(node, condition, "True")

    def unready(self, *names):
        """The kubelet posts Ready=False, and its containers run on."""
        self._lose(names, "False", NOT_READY)

    def silence(self, *names):
        """The kubelet is dead or cut off, and the node controller has noticed."""
        self._kubelets.dead.update(names)
        self._lose(names, "Unknown", UNREACHABLE)

    def remove(self, *names):
        for node in self._present(names):
            self._server.delete(node)
            self._clock.after(_ORPHANED_S, self._collect, raw.name_of(node))

    def repair(self, *names):
        """As new: no fault, taint, cordon or changed label is left."""
        for name in names:
            made = self._made[name]
            if node := self._server.get("nodes", name):
                labels = dict.fromkeys(raw.labels_of(node)) | raw.labels_of(made)
                spec = dict.fromkeys(node["spec"])
                patch = {"metadata": {"labels": labels}, "spec": spec, "status": made["status"]}
                self._server.update(node, patch)
            else:
                self._server.create(made)
            self._kubelets.revive(name)

    def taint(self, key, *names, effect="NoSchedule"):
        taint = {"key": key, "effect": effect}
        for node in self._present(names):
            taints, name = node["spec"].get("taints", []), raw.name_of(node)
            if taint in taints:
                continue
            self._server.update(node, {"spec": {"taints": [*taints, taint]}})
            self._tainted_at[name, key, effect] = self._clock.now
            for pod in self._server.pods_on(name) if effect == "NoExecute" else ():
                waits = [each.get("tolerationSeconds") for each in tolerations_of(pod, taint)]
                if None not in waits:
                    arguments = pod, taint, self._clock.now
                    self._clock.after(min(waits, default=0), self._evict_tainted, *arguments)

    def cordon(self, *names):
        self.patch({"spec": {"unschedulable": True}}, *names)
        self.taint(CORDON, *names)

    def drain(self, *names):
        """`kubectl drain`: a cordon, and a moment later an eviction of each pod."""
        self.cordon(*names)
        for name in names:
            self._clock.after(0.125, self._evict_all, name)

    def _present(self, names):
        return [node for name in names if (node := self._server.get("nodes", name))]

    def _lose(self, names, ready, key):
        for node in self._present(names):
            self._server.set_condition(node, "Ready", ready)
            for pod in filter(raw.runs, self._server.pods_on(raw.name_of(node))):
                self._server.set_condition(pod, "Ready", "False")
        self.taint(key, *names)
        self.taint(key, *names, effect="NoExecute")

    def _evict_all(self, name):
        for pod in self._server.pods_on(name):
            self._disrupt(pod, "EvictionByEvictionAPI")

    def _evict_tainted(self, pod, taint, since):
        name, nodes = raw.node_of(pod), self._server.all("nodes")
        node = self._server.get("nodes", name)
        tainted = node and taint in node["spec"].get("taints", ())
        if not tainted or self._tainted_at[name, taint["key"], "NoExecute"] != since:
            return
        # With most nodes down, Kubernetes suspects itself, and all but stops evicting.
        if sum(not raw.holds(each, "Ready") for each in nodes) > 0.55 * len(nodes):
            self._clock.after(100, self._evict_tainted, pod, taint, since)
        else:
            self._disrupt(pod, "DeletionByTaintManager")

    def _collect(self, name):
        for pod in () if self._server.get("nodes", name) else self._server.pods_on(name):
            self._disrupt(pod, "DeletionByPodGC")
            self._server.update(pod, {"status": {"phase": "Failed"}})
            self._server.delete(pod, 0)

    def _disrupt(self, pod, reason):
        self._server.set_condition(pod, "DisruptionTarget", "True", reason=reason)
        self._server.delete(pod)
