"""Reading and patching raw Kubernetes JSON. Nothing here changes an object in place."""

import copy
from functools import cache

from kubernetes.utils import parse_quantity

from rackslice._kube.client.api import ApiError

INDEX = "batch.kubernetes.io/job-completion-index"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def name_of(raw):
    return raw["metadata"]["name"]


def uid_of(raw):
    return raw["metadata"]["uid"]


def labels_of(raw):
    return raw.get("metadata", {}).get("labels", {})


def annotations_of(raw):
    return raw.get("metadata", {}).get("annotations", {})


def owner_of(raw):
    owners = raw["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), {})


def reference(raw, *, controller=True):
    head = {"apiVersion": raw["apiVersion"], "kind": raw["kind"]}
    return {**head, "name": name_of(raw), "uid": uid_of(raw), "controller": controller}


def terminating(raw):
    return "deletionTimestamp" in raw["metadata"]


def ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def live(pod):
    return not ended(pod) and not terminating(pod)


def runs(pod):
    return pod["status"]["phase"] == "Running" and not terminating(pod)


def node_of(pod):
    return pod["spec"].get("nodeName")


def terms_of(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    return affinity.get(REQUIRED, {}).get("nodeSelectorTerms", [])


def pin_of(pod):
    """The one node that its affinity names, if there is one."""
    named = [term.get("matchFields", [{"values": [None]}])[-1] for term in terms_of(pod)]
    nodes = {node for field in named for node in field["values"]}
    return nodes.pop() if len(nodes) == 1 else None


def condition(raw, kind):
    conditions = raw.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def holds(raw, kind):
    return condition(raw, kind).get("status") == "True"


def finished(job):
    return any(holds(job, kind) for kind in ("Complete", "Completed", "Failed"))


@cache
def quantity(text):
    return float(parse_quantity(text))


def requests(spec):
    total = {"pods": 1}
    for container in spec["containers"]:
        resources = container.get("resources", {})
        for name, amount in (resources.get("limits", {}) | resources.get("requests", {})).items():
            total[name] = total.get(name, 0) + quantity(amount)
    return total


def merged(raw, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = dict(raw) if isinstance(raw, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def patched(raw, steps):
    """RFC 6902, but for move and copy."""
    result = copy.deepcopy(raw)
    for step in steps:
        *route, last = (
            part.replace("~1", "/").replace("~0", "~") for part in step["path"].split("/")[1:]
        )
        try:
            parent = result
            for part in route:
                parent = parent[int(part) if isinstance(parent, list) else part]
            if isinstance(parent, list):
                last = len(parent) if last == "-" else int(last)
            if step["op"] == "test":
                if parent[last] != step["value"]:
                    raise ValueError("the test failed")
                continue
            if step["op"] != "add":
                del parent[last]
            if step["op"] != "remove" and isinstance(parent, list):
                parent.insert(last, step["value"])
            elif step["op"] != "remove":
                parent[last] = step["value"]
        except (LookupError, ValueError) as error:
            raise ApiError(f"422 cannot {step['op']} {step['path']}: {error}", 422) from error
    return result
