"""Checks of an installed controller: its life, its permissions, and its hold on new pods."""

from rackslice._kube import names
from rackslice._kube.check.finding import Messages, short_list
from rackslice._kube.client.api import Api, ApiError
from rackslice._kube.inquiry import leader_of
from rackslice._kube.install.manifests import cluster_rules, namespace_rules
from rackslice._kube.kueue.queues import read_check
from rackslice._kube.settings import Settings
from rackslice._kube.specs import has_gate

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


def controller(api: Api, settings: Settings) -> Messages:
    name = names.object_name(settings.pool)
    if (check := api.find(f"{names.KUEUE_API}/admissionchecks/{name}")) is None:
        yield "ok", "not installed yet"
        return
    leader = leader_of(api, settings.namespace, settings.pool)
    yield ("ok" if leader.is_alive else "error"), leader.message
    if not read_check(check).active:
        yield "error", f"the AdmissionCheck {name} is not active, so its queues admit nothing"
    yield from _gating(api, settings)
    if denied := _denied(api, settings):
        yield "error", f"it may not {short_list(denied)}; apply the manifests again"


def _gating(api: Api, settings: Settings) -> Messages:
    """By a dry run, of a pod that any security standard allows."""
    confined = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    pod = {
        "metadata": {"generateName": "check-", "labels": {names.POOL_LABEL: settings.pool}},
        "spec": {"containers": [{"name": "check", "image": "check", "securityContext": confined}]},
    }
    try:
        made = api.call("POST", f"/api/v1/namespaces/{settings.namespace}/pods?dryRun=All", pod)
    except ApiError as error:
        if "rackslice.io" not in str(error) or error.status < 500:
            raise
        yield "error", f"the API server cannot reach the webhook, so no pod starts: {error}"
        return
    if has_gate(made["spec"], settings.pool):
        yield "ok", "new pods get the gate"
    else:
        yield "warning", f"nothing gates pods, so each template needs {names.gate(settings.pool)}"


def _denied(api: Api, settings: Settings) -> list[str]:
    name, denied = names.object_name(settings.pool), []
    user = f"system:serviceaccount:{settings.namespace}:{name}"
    for namespace, rules in (
        ("", cluster_rules(name)),
        (settings.namespace, namespace_rules(name)),
    ):
        for rule in rules:
            resource, _, subresource = rule["resources"][0].partition("/")
            what = {"group": rule["apiGroups"][0], "resource": resource, "subresource": subresource}
            what |= {"namespace": namespace, "name": rule.get("resourceNames", [""])[0]}
            for verb in rule["verbs"]:
                spec = {"user": user, "resourceAttributes": {**what, "verb": verb}}
                if not api.call("POST", _REVIEWS, {"spec": spec})["status"]["allowed"]:
                    denied.append(f"{verb} {rule['resources'][0]}")
    return denied
