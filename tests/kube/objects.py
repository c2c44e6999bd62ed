"""Nodes and workloads, as their owners would write them."""

RACK = "nvidia.com/gpu.clique"
GPU = "nvidia.com/gpu"
ELASTIC = {"kueue.x-k8s.io/elastic-job": "true"}


def node(name, rack, labels=None):
    resources = {"cpu": "144", "memory": "900Gi", "pods": "110", GPU: "4"}
    labels = {RACK: rack, "kubernetes.io/hostname": name, **(labels or {})}
    return {
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def template(gpus=4, annotations=None, **spec):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {GPU: str(gpus)}}}
    if not gpus:
        container["resources"] = {"limits": {"cpu": "1"}}
    return {
        "metadata": {"annotations": dict(annotations or {})},
        "spec": {"restartPolicy": "Never", "containers": [container], **spec},
    }


def _metadata(name, queue, annotations, labels):
    labels = {"kueue.x-k8s.io/queue-name": queue, **(labels or {})}
    return {
        "name": name,
        "labels": {key: value for key, value in labels.items() if value is not None},
        "annotations": dict(annotations or {}),
    }


def labelled(body):
    """For an install whose admission policies gate only what has the pool's label."""
    body["metadata"].setdefault("labels", {})["rackslice.io/pool"] = "default"
    return body


def job_spec(size, pod=None):
    # With no failure allowed, any swap that the Job controller counted would end the Job.
    return {
        "completionMode": "Indexed",
        "parallelism": size,
        "completions": size,
        "backoffLimit": 0,
        "template": pod or template(),
    }


def job(name, size, *, queue="protected", pod=None, annotations=None, labels=None, **spec):
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": _metadata(name, queue, annotations, labels),
        "spec": {**job_spec(size, pod), **spec},
    }


def jobset(name, *parts, queue="protected", annotations=None):
    """Each part is a name, a number of replicas and a Job's spec."""
    jobs = [
        {"name": part, "replicas": replicas, "template": {"spec": spec}}
        for part, replicas, spec in parts
    ]
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": _metadata(name, queue, annotations, None),
        "spec": {"replicatedJobs": jobs},
    }


def pod_group(name, size, *, queue="protected", annotations=None):
    """Named and marked as SkyPilot does."""
    annotations = {
        "kueue.x-k8s.io/pod-group-total-count": str(size),
        "kueue.x-k8s.io/retriable-in-group": "false",
        **(annotations or {}),
    }
    labels = {"kueue.x-k8s.io/pod-group-name": name}
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": _metadata(f"{name}-{role}", queue, annotations, labels),
            "spec": template()["spec"],
        }
        for role in ("head", *(f"worker{index}" for index in range(1, size)))
    ]


def foreign_pod(name, node_name, gpus=4):
    """Someone else's, in no queue."""
    spec = template(gpus, nodeName=node_name)["spec"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
