"""When the API server calls the webhook, and what it does if nobody answers."""

from typing import Any

from rackslice._kube import names
from rackslice._kube.kinds import jobset

PORT = 443


def configuration(pool: str, namespace: str) -> dict[str, Any]:
    """The controller adds the `caBundle`."""
    name = names.object_name(pool)

    def hook(title: str, group: str, resource: str, **fields: object) -> dict[str, Any]:
        rule = {"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]}
        return {
            "name": f"{title}.rackslice.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"name": name, "namespace": namespace, "port": PORT}},
            "rules": [{**rule, "operations": ["CREATE"]}],
            **fields,
        }

    def optional(condition: str) -> dict[str, Any]:
        """These also see what is meant for other queues, and so must let it pass."""
        conditions = [{"name": "kueue", "expression": condition}]
        return {"matchConditions": conditions, "failurePolicy": "Ignore", "timeoutSeconds": 3}

    is_held = (
        "has(object.spec.schedulingGates) && "
        f"object.spec.schedulingGates.exists(gate, gate.name == '{names.KUEUE_GATE}')"
    )
    is_queued = (
        f"has(object.metadata.labels) && ('{names.KUEUE_QUEUE}' in object.metadata.labels || "
        f"'{jobset.NAME}' in object.metadata.labels)"
    )
    others = {"key": names.POOL_LABEL, "operator": "NotIn", "values": [pool]}
    hooks = [
        # Kueue puts the label on a pod template when the pool's AdmissionCheck says Ready.
        hook(
            "admitted-pods",
            "",
            "pods",
            objectSelector={"matchLabels": {names.POOL_LABEL: pool}},
            failurePolicy="Fail",
            timeoutSeconds=10,
        ),
        hook(
            "queued-pods",
            "",
            "pods",
            objectSelector={"matchExpressions": [others]},
            **optional(is_held),
        ),
        hook("jobs", "batch", "jobs", **optional(is_queued)),
    ]
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": hooks,
    }
