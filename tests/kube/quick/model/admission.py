"""What is done to an object as it is created: defaults, the pool's gate, and Kueue's webhook."""

from rackslice import Policy
from rackslice._kube import names
from rackslice._kube.settings import Settings
from rackslice._kube.webhook.review import Reviewer
from tests.kube.quick.model import raw

QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_GATE = "kueue.x-k8s.io/admission"
KUEUE_FINALIZER = "kueue.x-k8s.io/managed"
NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"


def with_templates(body, change):
    """A Job, JobSet or pod with `change` applied to each of its pod templates."""
    if body["kind"] == "Pod":
        return change(body)
    if body["kind"] == "Job":
        return {**body, "spec": {**body["spec"], "template": change(body["spec"]["template"])}}
    parts = [
        {**part, "template": with_templates({**part["template"], "kind": "Job"}, change)}
        for part in body["spec"]["replicatedJobs"]
    ]
    for part in parts:
        del part["template"]["kind"]
    return {**body, "spec": {**body["spec"], "replicatedJobs": parts}}


def _gated(template, name):
    gates = template["spec"].get("schedulingGates", [])
    if {"name": name} in gates:
        return template
    return raw.merged(template, {"spec": {"schedulingGates": [*gates, {"name": name}]}})


def add_defaults(body):
    if body["kind"] != "Pod":
        return body
    tolerations = body["spec"].get("tolerations", []) + [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in (NOT_READY, UNREACHABLE)
    ]
    spec = {"terminationGracePeriodSeconds": 30, **body["spec"], "tolerations": tolerations}
    return {**body, "spec": spec, "status": {"phase": "Pending"}}


def add_pool_gate(body):
    pool = raw.labels_of(body).get(names.POOL_LABEL)
    if pool is None or raw.owner_of(body) or body["kind"] not in ("Job", "JobSet", "Pod"):
        return body

    def change(template):
        notes = raw.annotations_of(template)
        notes = {names.KUEUE_SPELLINGS.get(key, key): text for key, text in notes.items()}
        metadata = {**template.get("metadata", {}), "annotations": notes}
        return _gated({**template, "metadata": metadata}, names.gate(pool))

    return with_templates(body, change)


def hold_for_kueue(body):
    if QUEUE not in raw.labels_of(body):
        return body
    if body["kind"] == "Pod":
        return raw.merged(_gated(body, KUEUE_GATE), {"metadata": {"finalizers": [KUEUE_FINALIZER]}})
    if is_elastic(body):
        body = with_templates(body, lambda template: _gated(template, names.KUEUE_ELASTIC))
    return raw.merged(body, {"spec": {"suspend": True}})


def call_webhook(body):
    """The real one, for pods. A second replica keeps it up, and every queue is the pool's."""
    is_held = {"name": KUEUE_GATE} in body.get("spec", {}).get("schedulingGates", ())
    if body["kind"] != "Pod" or not (is_held or names.POOL_LABEL in raw.labels_of(body)):
        return body
    settings = Settings(pool="default", namespace="", policy=Policy())
    patches = Reviewer(None, lambda queue: True, settings).patches("", body)
    return raw.merged(body, {"spec": {"schedulingGates": patches[0]["value"]}}) if patches else body


def is_elastic(body):
    return raw.annotations_of(body).get(names.KUEUE_ELASTIC) == "true"
