"""One test's fleet, tenant and controllers on the shared control plane."""

import contextlib
import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import yaml

from rackslice._kube.client.api import ApiError
from rackslice._kube.client.events import timestamp
from rackslice._kube.devices import DRA_API
from rackslice._kube.kinds import KINDS
from rackslice._kube.names import KUEUE_API
from rackslice._kube.store import Store
from rackslice._kube.webhook.certificate import HOOKS_API
from tests.kube import objects
from tests.kube.control_plane import ROOT, free_ports, until
from tests.kube.kubelet import LEASES

HOOKS = f"{HOOKS_API}/rackslice-default"
STATE = "/api/v1/namespaces/rackslice-system/configmaps/rackslice-default"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/rackslice-system/leases/rackslice-default"
_serial = itertools.count()


def collection(kind, namespace):
    groups = {it.name: f"/apis/{it.api_version}" for it in KINDS if it.group}
    groups |= {"Pod": "/api/v1", "Event": "/api/v1", "Deployment": "/apis/apps/v1"}
    groups |= {"TFJob": "/apis/kubeflow.org/v1", "ResourceClaimTemplate": DRA_API}
    return f"{groups.get(kind, KUEUE_API)}/namespaces/{namespace}/{kind.lower()}s"


def install(plane, *options):
    """Apply the shipped manifests, and return a kubeconfig with the shipped account's token."""
    command = [sys.executable, "-m", "rackslice", "kube", "manifests", "--json", *options]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for each in printed["items"]:
        # No kubelet runs the image, so the controller is a process here.
        if each["kind"] == "Deployment":
            each["spec"]["replicas"] = 0
        if each["kind"] == "Service":
            each["spec"] |= {"type": "ExternalName", "externalName": "localhost"}
    queues = ROOT / "deploy" / "queues.yaml"
    until(lambda: "localqueue" in plane.kubectl("apply", "-f", queues, check=False), "Kueue")
    plane.kubectl("apply", "-f", queues)
    plane.kubectl("apply", "-f", "-", text=json.dumps(printed))
    if "--admission-api=v1beta1" in options:
        samples = (
            objects.job("probe", 1),
            objects.jobset("probe", ("part", 1, objects.job_spec(1))),
            objects.pod_group("probe", 1)[0],
        )
        for sample in samples:
            until(partial(_is_gated, plane.api, objects.labelled(sample)), "the admission policy")
    account = "rackslice-default", "--namespace=rackslice-system", "--duration=24h"
    return plane.write_kubeconfig("rackslice", plane.kubectl("create", "token", *account).strip())


def _is_gated(api, body):
    path = collection(body["kind"], "research") + "?dryRun=All"
    return "pool.rackslice.io/default" in json.dumps(api.call("POST", path, body))


class Controller:
    """`rackslice kube run`, as a process of its own."""

    def __init__(self, log, arguments, program=("-m", "rackslice")):
        self._log = log
        command = [sys.executable, *map(str, program), "kube", "run", *map(str, arguments)]
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    @property
    def text(self):
        return self._log.read_text()

    def logged(self, event):
        lines = [json.loads(line) for line in self.text.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] == event]

    def wait_for(self, event):
        def seen():
            assert self.process.poll() is None, self.text
            return self.logged(event)

        return until(seen, f"the controller to log {event}")[0]

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    """Node names are "t<test>-r<rack>-n<node>"."""

    def __init__(self, plane, kubelet, kubeconfig):
        self.plane, self.api, self.kubelet, self.kubeconfig = plane, plane.api, kubelet, kubeconfig
        self.namespace = f"t{next(_serial)}"
        self.controllers = []
        self.excused_logs = ""
        self.nodes = []
        labels = {"rackslice.io/protected": "true"}
        body = {"metadata": {"name": self.namespace, "labels": labels}}
        self.api.call("POST", "/api/v1/namespaces", body)
        for queue in ("protected", "borrowers"):
            self.add_local_queue(queue)

    def add_local_queue(self, name, cluster_queue=None):
        head = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue"}
        spec = {"clusterQueue": cluster_queue or name}
        self.create({**head, "metadata": {"name": name}, "spec": spec})

    def add_queue(self, name, *, gpus, check=True, annotations=None, flavor=None):
        """The shipped protected queue, with another quota. Adding it again changes it."""
        shipped = yaml.safe_load_all((ROOT / "deploy" / "queues.yaml").read_text())
        queue = next(each for each in shipped if each["kind"] == "ClusterQueue")
        queue["metadata"] |= {"name": f"{self.namespace}-{name}", "annotations": annotations or {}}
        queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] = gpus
        if flavor:
            head = {"apiVersion": queue["apiVersion"], "kind": "ResourceFlavor"}
            own = {"name": queue["metadata"]["name"]}
            self.plane.apply({**head, "metadata": own, "spec": flavor})
            queue["spec"]["resourceGroups"][0]["flavors"][0] |= own
        if not check:
            del queue["spec"]["admissionChecksStrategy"]
        self.plane.apply(queue)
        if name not in (each["metadata"]["name"] for each in self.list("LocalQueue")):
            self.add_local_queue(name, queue["metadata"]["name"])

    def quota_held(self):
        """The number of pods of each Workload that holds quota."""
        return [
            sum(pod_set["count"] for pod_set in workload["spec"]["podSets"])
            for workload in self.list("Workload")
            for conditions in [workload.get("status", {}).get("conditions", ())]
            for true in [{each["type"] for each in conditions if each["status"] == "True"}]
            if "QuotaReserved" in true and "Finished" not in true
        ]

    def workload(self, name):
        """Kueue's, for a Job or JobSet."""
        (workload,) = (
            each
            for each in self.list("Workload")
            if each["metadata"]["ownerReferences"][0]["name"] == name
        )
        return workload

    def add_racks(self, count, *, first=0, size=18, labels=lambda rack: {}):
        nodes = [
            objects.node(f"{self.namespace}-r{rack}-n{index:02}", f"r{rack}", labels(rack))
            for rack in range(first, first + count)
            for index in range(size)
        ]
        self.nodes += [node["metadata"]["name"] for node in nodes]
        self.kubelet.nodes.update(self.nodes)
        each(lambda node: self.api.call("POST", "/api/v1/nodes", node), nodes)

    def rack_mates(self, node):
        return [name for name in self.nodes if rack_of(name) == rack_of(node)]

    def start(self, *arguments, wait="leading", **options):
        """A restarted controller has the same identity, as a restarted container does.

        The webhook's Service leads to the last that was started.
        """
        log = self.plane.folder / f"rackslice-{self.namespace}-{len(self.controllers)}.log"
        fixed = [f"--kubeconfig={self.kubeconfig}", "--json", "--listen=127.0.0.1:0"]
        (port,), hooks = free_ports(1), self.api.find(HOOKS)
        if hooks:
            fixed.append(f"--webhook-listen=127.0.0.1:{port}")
        if is_routed := hooks and wait and "--dry-run" not in arguments:
            paths = (f"/webhooks/{it}/clientConfig/service/port" for it in range(3))
            self.api.call(
                "PATCH", HOOKS, [{"op": "add", "path": it, "value": port} for it in paths]
            )
        overridable = "--identity=first", "--lease-s=600"
        controller = Controller(log, [*fixed, *overridable, *arguments], **options)
        self.controllers.append(controller)
        if wait:
            controller.wait_for(wait)
        if is_routed:
            sample = objects.labelled(objects.pod_group("probe", 1)[0])
            until(partial(_is_gated, self.api, sample), "the webhook")
        return controller

    def create(self, *bodies):
        for body in bodies:
            self.api.call("POST", collection(body["kind"], self.namespace), body)

    def get(self, kind, name):
        return self.api.call("GET", f"{collection(kind, self.namespace)}/{name}")

    def list(self, kind):
        return self.api.call("GET", collection(kind, self.namespace))["items"]

    def patch(self, kind, name, patch):
        self.api.call("PATCH", f"{collection(kind, self.namespace)}/{name}", patch)

    def delete(self, kind, name):
        path = f"{collection(kind, self.namespace)}/{name}"
        self.api.call("DELETE", path, {"propagationPolicy": "Background"})

    def patch_node(self, name, patch):
        self.api.call("PATCH", f"/api/v1/nodes/{name}" + "/status" * ("status" in patch), patch)

    def set_conditions(self, nodes, **conditions):
        conditions = {"Ready": "True", **conditions}
        times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), timestamp())
        listed = [{"type": name, "status": status, **times} for name, status in conditions.items()]
        each(lambda node: self.patch_node(node, {"status": {"conditions": listed}}), nodes)

    def fail(self, *nodes):
        """A GPU fault, as NVSentinel reports it. The kubelet lives on."""
        self.set_conditions(nodes, SysLogsXIDError="True")

    def silence(self, *nodes):
        """A dead kubelet, without the wait for Kubernetes to miss its heartbeats."""
        self.kubelet.dead.update(nodes)
        self.set_conditions(nodes, Ready="Unknown")

    def repair(self, *nodes):
        self.kubelet.revive(nodes)
        self.set_conditions(nodes)

    def taints(self, node):
        taints = self.api.call("GET", f"/api/v1/nodes/{node}")["spec"].get("taints", ())
        return {f"{taint['key']}:{taint['effect']}" for taint in taints}

    def pods(self, name=None):
        """The tenant's pods, or those of one workload."""
        return [
            pod
            for pod in self.kubelet.pods()
            if pod["metadata"]["namespace"] == self.namespace
            and (name is None or pod["metadata"]["name"].startswith(f"{name}-"))
        ]

    def running(self, name):
        """Each running pod's UID and node, by the pod's own index and not by anything we wrote."""
        found = {}
        for pod in self.pods(name):
            metadata = pod["metadata"]
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in metadata:
                index = metadata.get("annotations", {}).get(
                    "batch.kubernetes.io/job-completion-index"
                )
                key = metadata["name"] if index is None else int(index)
                if job_index := metadata.get("labels", {}).get("jobset.sigs.k8s.io/job-index"):
                    key = int(job_index), key
                found[key] = metadata["uid"], pod["spec"]["nodeName"]
        return found

    def wait_running(self, name, size, *, off=(), timeout_s=120):
        """Until exactly `size` pods run, none of them on the nodes `off`."""

        def ready():
            pods = self.running(name)
            on_time = len(pods) == size and not any(node in off for _, node in pods.values())
            return pods if on_time else None

        return until(ready, f"{size} pods of {name}", timeout_s)

    def wait_event(self, name, reason):
        """The message of the workload's first Event with this reason."""
        return until(lambda: self.events(name, reason), f"the Event {reason} of {name}")[0]

    def events(self, name, reason):
        return [
            event["message"]
            for event in self.list("Event")
            if (event["involvedObject"].get("name"), event["reason"]) == (name, reason)
            and event["source"].get("component") == "rackslice"
        ]

    def state(self):
        return until(Store(self.api, "rackslice-system", "default").load, "the stored state")

    def scheduler(self):
        scheduler = self.state().scheduler
        scheduler.audit()
        return scheduler

    def record(self, name):
        return self.state().records[self.key(name)]

    def key(self, name, kind="job"):
        return f"{self.namespace}/{kind}/{name}"

    def close(self):
        for controller in self.controllers:
            controller.kill()
        self.kubelet.dead.update(self.nodes)
        self.kubelet.nodes.clear()
        for path in (STATE, LEASE, "/api/v1/nodes", LEASES):
            with contextlib.suppress(ApiError):
                self.api.call("DELETE", path)
        until(self._clear, "the tenant's objects to go", 600)

    def _clear(self):
        now = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        left = 0
        for kind in (*self.plane.kinds, "JobSet", "Job", "Pod", "Workload"):
            left += len(
                self.api.call("DELETE", collection(kind, self.namespace), now)["items"] or ()
            )
        # Kueue's finalizer waits for a replacement of each pod of a group.
        for kind in ("Pod", "Workload"):
            for each in self.list(kind):
                if each["metadata"].get("finalizers"):
                    self.patch(kind, each["metadata"]["name"], {"metadata": {"finalizers": None}})
        return not left


def rack_of(node):
    return node.rsplit("-", 1)[0]


def nodes_of(pods):
    return [node for _, (_, node) in sorted(pods.items())]


def changed(before, after):
    """The indexes whose pod is no longer the same one."""
    return sorted(
        index for index in before.keys() | after.keys() if before.get(index) != after.get(index)
    )


def each(call, items):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, items))
