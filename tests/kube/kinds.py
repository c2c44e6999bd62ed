"""Workloads of other projects, as their own documentation writes them, with a queue's name."""

from tests.kube.objects import GPU


def _pod(container, gpus=4, annotations=None, labels=None):
    limits = {GPU: gpus} if gpus else {"cpu": "1"}
    main = {"name": container, "image": "example.com/image", "resources": {"limits": limits}}
    metadata = {"annotations": annotations or {}, "labels": labels or {}}
    return {"metadata": metadata, "spec": {"containers": [main]}}


def _object(api_version, kind, name, spec, *, queue="protected", annotations=None):
    labels = {"kueue.x-k8s.io/queue-name": queue}
    metadata = {"name": name, "labels": labels, "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def leader_worker_set(name, size, *, replicas=1, leader=True, notes=None, restart=None, **options):
    template = {"size": size, "workerTemplate": _pod("worker", annotations=notes)}
    if leader:
        template["leaderTemplate"] = _pod("leader", annotations=notes)
    if restart:
        template["restartPolicy"] = restart
    spec = {"replicas": replicas, "leaderWorkerTemplate": template}
    return _object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec, **options)


def _replicated(name, replicas, gpus, notes):
    template = _pod("server", gpus, notes, {"app": name})
    return {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}


def stateful_set(name, replicas, *, gpus=4, notes=None, **options):
    spec = {**_replicated(name, replicas, gpus, notes), "serviceName": name}
    return _object("apps/v1", "StatefulSet", name, spec, **options)


def deployment(name, replicas, *, gpus=4, **options):
    return _object(
        "apps/v1", "Deployment", name, _replicated(name, replicas, gpus, None), **options
    )


def _ray_spec(groups):
    """Each group is a name, its replicas, the hosts of one, and the GPUs of a host."""
    workers = [
        {
            "groupName": name,
            **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), replicas),
            "numOfHosts": hosts,
            "rayStartParams": {},
            "template": _pod("ray-worker", gpus),
        }
        for name, replicas, hosts, gpus in groups
    ]
    head = {"rayStartParams": {}, "template": _pod("ray-head", gpus=0)}
    return {"rayVersion": "2.52.0", "headGroupSpec": head, "workerGroupSpecs": workers}


def ray_cluster(name, *groups, **options):
    return _object("ray.io/v1", "RayCluster", name, _ray_spec(groups), **options)


def ray_job(name, *groups, **options):
    spec = {"entrypoint": "python train.py", "shutdownAfterJobFinishes": True}
    spec["rayClusterSpec"] = _ray_spec(groups)
    return _object("ray.io/v1", "RayJob", name, spec, **options)


def train_job(name, nodes, **options):
    trainer = {"numNodes": nodes, "resourcesPerNode": {"limits": {GPU: 4}}}
    spec = {"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer}
    return _object("trainer.kubeflow.org/v1alpha1", "TrainJob", name, spec, **options)


def pytorch_job(name, workers, *, restart="OnFailure", **options):
    specs = {
        role: {"replicas": count, "restartPolicy": restart, "template": _pod("pytorch")}
        for role, count in (("Master", 1), ("Worker", workers))
    }
    return _object("kubeflow.org/v1", "PyTorchJob", name, {"pytorchReplicaSpecs": specs}, **options)


def tf_job(name, workers, **options):
    specs = {
        "Worker": {"replicas": workers, "restartPolicy": "Never", "template": _pod("tensorflow")}
    }
    return _object("kubeflow.org/v1", "TFJob", name, {"tfReplicaSpecs": specs}, **options)
