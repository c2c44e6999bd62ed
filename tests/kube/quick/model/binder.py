"""kube-scheduler: it binds an ungated pod to the first node that passes its filters."""

from collections import Counter

from tests.kube.quick.model import raw
from tests.kube.quick.model.clock import MOMENT_S


def tolerations_of(pod, taint):
    return [
        each
        for each in pod["spec"].get("tolerations", ())
        if each.get("key", taint["key"]) == taint["key"]
        and each.get("effect", taint["effect"]) == taint["effect"]
        and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
    ]


def _meets(rule, labels):
    value, values = labels.get(rule["key"]), rule.get("values", ())
    return {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }[rule["operator"]]


def _matches(term, node):
    fields = {"metadata.name": raw.name_of(node)}
    return all(_meets(rule, fields) for rule in term.get("matchFields", ())) and all(
        _meets(rule, raw.labels_of(node)) for rule in term.get("matchExpressions", ())
    )


def lacking(server, pod, node):
    """A resource of which the node has too little left for this pod."""
    used = Counter()
    for other in server.pods_on(raw.name_of(node)):
        if not raw.ended(other) and raw.uid_of(other) != raw.uid_of(pod):
            used.update(raw.requests(other["spec"]))
    for name, amount in raw.requests(pod["spec"]).items():
        if used[name] + amount > raw.quantity(node["status"]["allocatable"].get(name, 0)):
            return name
    return None


class Binder:
    def __init__(self, server, clock):
        self._server, self._clock = server, clock
        self._pending = {}
        self.vetoed = set()
        """Nodes that a filter refuses which no object shows, as for a volume or a DRA claim."""
        server.watchers["pods"].append(self._pod_changed)
        server.watchers["nodes"].append(lambda old, new: self.retry())

    def retry(self):
        if self._pending:
            self._clock.queue(2 * MOMENT_S, self._sync)

    def _pod_changed(self, old, new):
        self._pending.pop(raw.uid_of(new or old), None)
        if new and raw.live(new) and not (raw.node_of(new) or new["spec"].get("schedulingGates")):
            self._pending[raw.uid_of(new)] = new
        self.retry()

    def _sync(self):
        server = self._server
        for pod in list(self._pending.values()):
            pin = raw.pin_of(pod)
            why = "node(s) didn't match Pod's node affinity/selector"
            for node in filter(None, [server.get("nodes", pin)] if pin else server.all("nodes")):
                if (why := self._objection(pod, node)) is None:
                    scheduled = [{"type": "PodScheduled", "status": "True"}]
                    spec = {"nodeName": raw.name_of(node)}
                    server.update(pod, {"spec": spec, "status": {"conditions": scheduled}})
                    break
            else:
                fields = {"reason": "Unschedulable", "message": f"0 nodes are available: 1 {why}"}
                server.set_condition(pod, "PodScheduled", "False", **fields)

    def _objection(self, pod, node):
        for taint in node.get("spec", {}).get("taints", ()):
            if taint["effect"] != "PreferNoSchedule" and not tolerations_of(pod, taint):
                return f"node(s) had untolerated taint {{{taint['key']}}}"
        selected = pod["spec"].get("nodeSelector", {}).items() <= raw.labels_of(node).items()
        if not selected or not any(_matches(term, node) for term in raw.terms_of(pod) or [{}]):
            return "node(s) didn't match Pod's node affinity/selector"
        if resource := lacking(self._server, pod, node):
            return f"Insufficient {resource}"
        if raw.name_of(node) in self.vetoed:
            return "node(s) had volume node affinity conflict"
        return None
