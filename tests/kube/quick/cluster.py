"""A whole cluster in memory, as a test sees it. Nothing happens but in `run` and `until`."""

from typing import NamedTuple

from rackslice import Policy
from rackslice._kube import names
from rackslice._kube.settings import Settings
from rackslice._kube.store import Store
from tests.kube.objects import GPU
from tests.kube.quick.driver import Client, Process, take_over_time
from tests.kube.quick.judge import Bookings
from tests.kube.quick.model import admission, raw
from tests.kube.quick.model.binder import Binder
from tests.kube.quick.model.clock import Clock
from tests.kube.quick.model.jobs import JOBSET, Jobs, JobSets
from tests.kube.quick.model.kubelets import Kubelets
from tests.kube.quick.model.kueue import Kueue, holds_quota
from tests.kube.quick.model.kueue_jobs import GROUP, PRIORITY_CLASS, Integrations
from tests.kube.quick.model.nodes import Nodes
from tests.kube.quick.model.server import Server, plural_of

NAMESPACE = "team"
SYSTEM = "rackslice-system"
HIGH = {PRIORITY_CLASS: "high"}
TOLERANT = {"backoffLimit": None, "backoffLimitPerIndex": 20}
"""For `objects.job`, whose Jobs otherwise end at their first failure."""


class Write(NamedTuple):
    time: float
    method: str
    path: str
    body: object


class Cluster:
    """Workloads are named as their Job, JobSet or pod group is."""

    def __init__(self, monkeypatch):
        self.clock = clock = Clock()
        self.server = server = Server(clock)
        server.mutators += admission.add_defaults, admission.add_pool_gate, admission.hold_for_kueue
        server.mutators.append(admission.call_webhook)
        for controller in (Jobs, JobSets, Integrations):
            controller(server, clock)
        self.kueue = Kueue(server, clock)
        self.binder = Binder(server, clock)
        self.kubelets = Kubelets(server, clock)
        self.nodes = Nodes(server, clock, self.kubelets)
        self.bookings = Bookings(server)
        self.process = None
        self.relays = None
        self._shown = []
        self.log, self.sent_events, self.writes = [], [], []
        self.lag_s = lambda: 0
        """Asked for each of the controller's watch events and writes."""
        self.intercept = lambda write, send: send()
        """Stands between the controller and the server. It may raise ApiError or Killed."""
        take_over_time(monkeypatch, self)
        check = {"kind": "AdmissionCheck", "metadata": {"name": names.object_name("default")}}
        server.create(check)
        server.create({"kind": "ResourceFlavor", "metadata": {"name": "nvl72"}, "spec": {}})
        self.set_queue("protected")
        self.set_queue("borrowers")

    def set_queue(self, name, *, gpus=100_000):
        """As in deploy/queues.yaml. Any but "borrowers" is protected, and preempts by priority."""
        flavor = {"name": "nvl72", "resources": [{"name": GPU, "nominalQuota": gpus}]}
        spec = {
            "admissionChecksStrategy": {"admissionChecks": [{"name": "rackslice-default"}]},
            "resourceGroups": [{"coveredResources": [GPU], "flavors": [flavor]}],
        }
        queue = {"kind": "ClusterQueue", "metadata": {"name": name}, "spec": spec}
        if name != "borrowers":
            queue["metadata"]["labels"] = {names.PROTECTED: "true"}
            spec["preemption"] = {"withinClusterQueue": "LowerPriority"}
        if old := self.server.get("clusterqueues", name):
            self.server.update(old, queue)
        else:
            self.server.create(queue)
            here = {"name": name, "namespace": NAMESPACE}
            self.server.create(
                {"kind": "LocalQueue", "metadata": here, "spec": {"clusterQueue": name}}
            )

    def set_flavor(self, **spec):
        self.server.update(self.server.get("resourceflavors", "nvl72"), {"spec": spec})

    def start(self, **settings):
        """Start a controller, in place of any that runs."""
        self.stop()
        settings = {"policy": Policy(defrag=True), "has_webhook": True, **settings}
        self.process = Process(self, Settings(pool="default", namespace=SYSTEM, **settings))
        self.process.start()

    def stop(self):
        if self.process:
            self.process.kill()

    def request(self, method, path, body):
        """A call of the controller's."""
        if method == "GET":
            answer, plural = self.server.request(method, path), self.server.locate(path)[0]
            if "items" in answer:
                answer["items"] += [each for each in self._shown if plural_of(each) == plural]
            return answer
        self.writes.append(write := Write(self.clock.now, method, path, body))
        return self.intercept(write, lambda: self.server.request(method, path, body))

    def show_only_the_controller(self, body):
        """For an object that the model's own parts could not read either."""
        self._shown.append(body)
        self.process.see(plural_of(body), None, body)

    def run(self, seconds):
        self.clock.run(seconds)

    def until(self, ready, what, within_s):
        deadline = self.clock.now + within_s
        while not (answer := ready()):
            assert self.clock.now < deadline, f"waited {within_s} s for {what}"
            self.run(0.25 if within_s <= 30 else 1)
        return answer

    def create(self, *bodies):
        for body in bodies:
            self.server.create(raw.merged(body, {"metadata": {"namespace": NAMESPACE}}))

    def launch(self, body, size=None):
        """Create a Job or JobSet, and return its pods once they run."""
        self.create(body)
        pods = self.wait_running(raw.name_of(body), size or body["spec"]["parallelism"])
        self.run(2)
        return pods

    def job(self, name):
        get = self.server.get
        return get("jobs", name, NAMESPACE) or get("jobsets", name, NAMESPACE)

    def annotate(self, body, notes):
        self.server.update(body, {"metadata": {"annotations": notes}})

    def delete(self, name):
        self.server.delete(self.job(name))

    def failures(self, name):
        """How many the Job controller has counted."""
        return self.job(name)["status"].get("failed", 0)

    def workload(self, name):
        if job := self.job(name):
            return max(self.server.owned_by(job, "Workload"), key=raw.uid_of, default=None)
        return self.server.get("workloads", name, NAMESPACE)

    def has_quota(self, name):
        return holds_quota(self.workload(name) or {})

    def pods(self, name):
        """Those that belong to it now, which a detached pod does not."""
        keys = JOBSET + "jobset-name", "job-name", GROUP
        return [p for p in self.server.all("pods") if name in map(raw.labels_of(p).get, keys)]

    def pod(self, name, index):
        return next(pod for pod in self.pods(name) if raw.live(pod) and index_of(pod) == index)

    def running(self, name):
        """Each running pod's UID and node, by `index_of`."""
        pods = filter(raw.runs, self.pods(name))
        return {index_of(pod): (raw.uid_of(pod), raw.node_of(pod)) for pod in pods}

    def wait_running(self, name, size, *, off=(), within_s=10):
        """Until exactly `size` pods run, none of them on the nodes `off`."""

        def ready():
            pods = self.running(name)
            return len(pods) == size and not any(n in off for _, n in pods.values()) and pods

        return self.until(ready, f"{size} pods of {name}" + f" off {off}" * bool(off), within_s)

    def finish(self, name):
        for pod in filter(raw.runs, self.pods(name)):
            self.kubelets.end(pod, "Succeeded")

    def events(self, name, reason):
        return [
            event["message"]
            for event in self.sent_events
            if (event["involvedObject"]["name"], event["reason"]) == (name, reason)
        ]

    def logged(self, event, **fields):
        return [line for line in self.log if {"event": event, **fields}.items() <= line.items()]

    def metric(self, name):
        return self.process.metrics.registry.get_sample_value(f"rackslice_{name}")

    def scheduler(self):
        """As last stored."""
        scheduler = Store(Client(self.server.request), SYSTEM, "default").load().scheduler
        scheduler.audit()
        return scheduler

    def writes_in(self, seconds):
        """What the controller writes in the next so many seconds, Events apart."""
        count = len(self.writes)
        self.run(seconds)
        return [f"{write.method} {write.path}" for write in self.writes[count:]]


def index_of(pod):
    """A Job's completion index; a JobSet's role, job index and that; or else the pod's name."""
    labels = raw.labels_of(pod)
    if raw.INDEX not in labels:
        return raw.name_of(pod)
    index = int(labels[raw.INDEX])
    if role := labels.get(JOBSET + "replicatedjob-name"):
        return role, int(labels[JOBSET + "job-index"]), index
    return index
