"""What installs one pool's controller: its account, roles, AdmissionCheck and Deployment."""

from collections.abc import Sequence
from typing import Any

import yaml

from rackslice._kube import names
from rackslice._kube.install import hooks
from rackslice._kube.install.gate_policy import gate_policies
from rackslice._kube.kinds import KINDS

_PORT = 8080
_WEBHOOK_PORT = 8443
_READ = ("list", "watch")
_EDIT = ("get", "update")
_DRA = "resource.k8s.io"
_POLICY_FOLDER = "/etc/rackslice"
_RBAC = "rbac.authorization.k8s.io"
_KUEUE = "kueue.x-k8s.io"

Object = dict[str, Any]


def manifests(
    *,
    pool: str,
    namespace: str,
    image: str,
    arguments: Sequence[str],
    policy_text: str | None,
    admission_api: str,
) -> list[Object]:
    """In the order in which to apply them. `arguments` are passed on to `rackslice kube run`.

    `admission_api` is "webhook", "none", or a version of MutatingAdmissionPolicy.
    """
    name = names.object_name(pool)
    here = {"name": name, "namespace": namespace}
    objects = [
        _object("v1", "Namespace", {"name": namespace}),
        _object("v1", "ServiceAccount", here),
        *_role("ClusterRole", {"name": name}, here, cluster_rules(name)),
        *_role("Role", here, here, namespace_rules(name)),
        _object(
            names.KUEUE_API.removeprefix("/apis/"),
            "AdmissionCheck",
            {"name": name},
            spec={"controllerName": "rackslice.io/controller"},
        ),
    ]
    deployment = _deployment(pool, namespace, image, arguments)
    if policy_text is not None:
        # In the pod template, so that a change of policy rolls the Deployment.
        _mount_policy(deployment["spec"]["template"], policy_text)
    ports: list[Object] = [{"name": "relay", "port": names.RELAY_PORT}]
    ports.append({"name": "metrics", "port": _PORT})
    if admission_api == "webhook":
        _serve_webhook(deployment["spec"]["template"]["spec"])
        ports.append({"name": "webhook", "port": hooks.PORT, "targetPort": "webhook"})
        objects.append(hooks.configuration(pool, namespace))
    elif admission_api != "none":
        objects += gate_policies(pool, admission_api)
    selector = deployment["spec"]["selector"]
    labelled = {**here, "labels": selector["matchLabels"]}
    budget = {"maxUnavailable": 1, "selector": selector}
    return [
        *objects,
        _object("v1", "Service", labelled, spec={"selector": labelled["labels"], "ports": ports}),
        _object("policy/v1", "PodDisruptionBudget", here, spec=budget),
        deployment,
    ]


def as_yaml(objects: list[Object]) -> str:
    """For people to read: with no aliases, and with text of several lines as it is."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def text(dumper: yaml.SafeDumper, value: str) -> yaml.ScalarNode:
        style = "|" if "\n" in value else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    return yaml.dump_all(objects, Dumper=Dumper, sort_keys=False)


def _object(api_version: str, kind: str, metadata: Object, **fields: object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": dict(metadata), **fields}


def _rule(group: str, resource: str, verbs: Sequence[str], name: str | None = None) -> Object:
    rule = {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}
    return {**rule, "resourceNames": [name]} if name else rule


def cluster_rules(name: str) -> list[Object]:
    return [
        _rule("", "nodes", _READ),
        _rule("", "pods", (*_READ, "patch", "delete")),
        _rule("", "events", ["create"]),
        _rule("authentication.k8s.io", "tokenreviews", ["create"]),
        _rule("admissionregistration.k8s.io", "mutatingwebhookconfigurations", _EDIT, name),
        *(
            _rule(kind.group, kind.plural, (*kind.verbs, "get") if kind.owner_name else kind.verbs)
            for kind in KINDS
            if kind.verbs
        ),
        _rule(_DRA, "resourceslices", _READ),
        _rule(_DRA, "resourceclaims", ["get"]),
        _rule(_DRA, "resourceclaimtemplates", ["get"]),
        _rule(_KUEUE, "localqueues", _READ),
        _rule(_KUEUE, "clusterqueues", _READ),
        _rule(_KUEUE, "resourceflavors", _READ),
        _rule(_KUEUE, "workloads", (*_READ, "patch")),
        _rule(_KUEUE, "workloads/status", ["patch"]),
        _rule(_KUEUE, "admissionchecks", _READ, name),
        _rule(_KUEUE, "admissionchecks/status", ["patch"], name),
    ]


def namespace_rules(name: str) -> list[Object]:
    rules = []
    for group, resource in (("", "configmaps"), ("", "secrets"), ("coordination.k8s.io", "leases")):
        # RBAC cannot limit "create" to a name.
        rules += [
            _rule(group, resource, ["create"]),
            _rule(group, resource, _EDIT, name),
        ]
    return rules


def _role(kind: str, metadata: Object, account: Object, rules: list[Object]) -> list[Object]:
    return [
        _object(f"{_RBAC}/v1", kind, metadata, rules=rules),
        _object(
            f"{_RBAC}/v1",
            f"{kind}Binding",
            metadata,
            roleRef={"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]},
            subjects=[{"kind": "ServiceAccount", **account}],
        ),
    ]


def _deployment(pool: str, namespace: str, image: str, arguments: Sequence[str]) -> Object:
    name = names.object_name(pool)
    labels = {"app.kubernetes.io/name": "rackslice", "app.kubernetes.io/instance": pool}
    fixed = [f"--pool={pool}", f"--namespace={namespace}", f"--listen=:{_PORT}"]
    fixed.append(f"--relay-listen=:{names.RELAY_PORT}")
    container = {
        "name": "controller",
        "image": image,
        # With the pod's name, a restarted container takes its own lease back without a wait.
        "args": ["kube", "run", *fixed, "--identity=$(POD_NAME)", *arguments],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [
            {"name": "metrics", "containerPort": _PORT},
            {"name": "relay", "containerPort": names.RELAY_PORT},
        ],
        "livenessProbe": {
            "httpGet": {"path": "/healthz", "port": "metrics"},
            "initialDelaySeconds": 15,
            "timeoutSeconds": 5,
        },
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "metrics"}, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "500m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    apart = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    preferred = [{"weight": 100, "podAffinityTerm": apart}]
    pod = {
        "serviceAccountName": name,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "affinity": {
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
        },
        "containers": [container],
    }
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return _object("apps/v1", "Deployment", {"name": name, "namespace": namespace}, spec=spec)


def _mount_policy(template: Object, text: str) -> None:
    annotation = "rackslice.io/policy"
    template["metadata"]["annotations"] = {annotation: text}
    item = {
        "path": "policy.toml",
        "fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"},
    }
    _mount(template["spec"], {"name": "policy", "downwardAPI": {"items": [item]}}, _POLICY_FOLDER)
    template["spec"]["containers"][0]["args"].append(f"--policy={_POLICY_FOLDER}/policy.toml")


def _serve_webhook(pod: Object) -> None:
    container = pod["containers"][0]
    container["args"].append(f"--webhook-listen=:{_WEBHOOK_PORT}")
    container["ports"].append({"name": "webhook", "containerPort": _WEBHOOK_PORT})
    # Python reads a private key only from a file.
    _mount(pod, {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}, "/tmp")


def _mount(pod: Object, volume: Object, folder: str) -> None:
    pod.setdefault("volumes", []).append(volume)
    mount = {"name": volume["name"], "mountPath": folder}
    pod["containers"][0].setdefault("volumeMounts", []).append(mount)
