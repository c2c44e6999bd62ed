"""Nodes flap, pods fail, tenants misbehave, writes fail and the controller dies, all at random.

RACKSLICE_SEEDS is a number of seeds, such as 500, or a range of them, such as 71-71. A failure
that does not repeat depends on the order of a set in the controller: try values of PYTHONHASHSEED.
"""

import os
import random

import pytest

from rackslice._kube.client.api import ApiError
from tests.kube import objects
from tests.kube.kubelet import IGNORES_SIGTERM
from tests.kube.quick.cluster import HIGH, TOLERANT
from tests.kube.quick.driver import Killed
from tests.kube.quick.judge import Deletions
from tests.kube.quick.model import raw
from tests.kube.quick.model.kueue import size_of
from tests.kube.quick.model.kueue_jobs import may_run

_STEPS = 50
_REASONS = ("Waiting", "Requeued", "InvalidWorkload", "Stalled", "SwapBudgetSpent")


def seeds():
    first, _, last = os.environ.get("RACKSLICE_SEEDS", "12").partition("-")
    return range(int(first), int(last) + 1) if last else range(int(first))


class Storm:
    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, random.Random(seed)
        # Apart, so that a seed tells much the same story to a controller that writes more or less.
        self._network = random.Random(-seed - 1)
        self.deletions = Deletions(cluster.server, cluster.clock)
        self.names = []
        self._serial = 0
        # The judge of deletions cannot follow workloads that resize or are moved.
        self._is_varied = seed % 3 == 2
        self._write_faults = self.random.choice([0, 0.02, 0.1])
        self._settings = {"bind_timeout_s": 20, "swap_budget": self.random.choice([3, 100, 100])}
        lags = self.random.choice([[0], [0, 0, 0.125], [0] * 20 + [2]])
        cluster.lag_s = lambda: self._network.choice(lags)
        cluster.intercept = self._intercept
        cluster.nodes.add_racks(4, size=6)
        cluster.set_queue("protected", gpus=self.random.choice([48, 64, 200]))
        self.restart()
        for _ in range(3):
            self.submit()

    def step(self):
        acts = {self.submit: 4, self.end: 2, self.flap: 6, self.crash: 2, self.forge: 2}
        acts |= {self.squat: 1, self.restart: 1}
        if self._is_varied:
            acts |= {
                self.submit_flexible: 3,
                self.submit_sweep: 2,
                self.checkpoint: 1,
                self.taint: 1,
            }
        self.random.choices(list(acts), list(acts.values()))[0]()
        self.cluster.run(self.random.choice([0, 0.125, 1, 5, 15, 60]))

    def calm(self):
        self._write_faults = 0
        self.cluster.lag_s = lambda: 0
        self.cluster.nodes.repair(*self.cluster.nodes.names)

    def restart(self):
        self.cluster.start(**self._settings)

    def submit(self):
        choice, name = self.random.choice, self._name("work")
        queue = choice(["protected", "borrowers"])
        pod = objects.template(annotations=choice([{}, {}, {IGNORES_SIGTERM: ""}]))
        terms = {"queue": queue, "annotations": {"rackslice.io/slice-size": "4"}}
        kind = choice(["job"] * 4 + ["jobset", "part of a node", "group"])
        if kind == "job":
            size, labels = choice([1, 2, 4, 4, 8, 12, 40]), choice([None, None, HIGH])
            bodies = [objects.job(name, size, pod=pod, labels=labels, **terms, **TOLERANT)]
        elif kind == "jobset":
            specs = (raw.merged(objects.job_spec(size, pod), TOLERANT) for size in (2, 4))
            bodies = [objects.jobset(name, *zip("ab", (1, 1), specs, strict=True), **terms)]
        elif kind == "group":
            bodies = objects.pod_group(name, 2, queue=queue)
        else:
            bodies = [objects.job(name, 1, pod=objects.template(2), queue=queue, **TOLERANT)]
        self._tell(f"{name} is created: {kind}, {queue}")
        self.cluster.create(*bodies)
        self.names.append(name)

    @property
    def needless(self):
        return [] if self._is_varied else self.deletions.needless

    def submit_flexible(self):
        choice, name = self.random.choice, self._name("work")
        notes = choice(
            [{**objects.ELASTIC, "rackslice.io/min-nodes": "2"}, {"rackslice.io/movable": "true"}]
        )
        notes |= {"rackslice.io/slice-size": "2"}
        queue, size = choice(["protected", "borrowers"]), choice([2, 4, 8])
        self._tell(f"{name} is created: {size} pods, {queue}, {notes}")
        self.cluster.create(objects.job(name, size, queue=queue, annotations=notes, **TOLERANT))
        self.names.append(name)

    def submit_sweep(self):
        choice, name = self.random.choice, self._name("work")
        queue, size, gpus = choice(["protected", "borrowers"]), choice([3, 8]), choice([1, 2, 4])
        terms = {"pod": objects.template(gpus), "completions": size + choice([0, 2, 20])}
        self._tell(
            f"{name} is created: {size} of {terms['completions']} pods, {gpus} GPUs, {queue}"
        )
        self.cluster.create(objects.job(name, size, queue=queue, **terms, **TOLERANT))
        self.names.append(name)

    def checkpoint(self):
        if job := self.cluster.job(self.random.choice(self.names)):
            self.cluster.annotate(job, {"rackslice.io/checkpoint": self._name("step")})

    def taint(self):
        nodes = self.cluster.nodes
        hit = self.random.sample(nodes.names, self.random.choice([1, 3, 24]))
        self._tell(f"{' '.join(hit)} are tainted")
        nodes.taint("site/reserved", *hit)
        self.cluster.clock.after(self.random.choice([5, 100]), nodes.repair, *hit)

    def end(self):
        name = self.random.choice(self.names)
        cluster, workload = self.cluster, self.cluster.workload(name)
        if workload and len(cluster.running(name)) == size_of(workload):
            self._tell(f"{name} finishes")
            cluster.finish(name)
        elif cluster.job(name):
            self._tell(f"{name} is deleted")
            cluster.delete(name)

    def flap(self):
        nodes, kubelets = self.cluster.nodes, self.cluster.kubelets
        signs = {
            "fail": nodes.fail,
            "go silent": nodes.silence,
            "are not ready": nodes.unready,
            "are deleted": nodes.remove,
            "are cordoned": nodes.cordon,
            "are drained": nodes.drain,
            "offer no GPUs": lambda *hit: nodes.offer_gpus(0, *hit),
            "lose their label": lambda *hit: nodes.label(objects.RACK, None, *hit),
            "refuse pods": lambda *hit: kubelets.refusing.update(hit),
        }
        sign = self.random.choice(list(signs))
        hit = self.random.sample(nodes.names, self.random.choice([1, 1, 1, 2, 3, 8]))
        seconds = self.random.choice([1, 10, 45, 90, 350])
        self._tell(f"{' '.join(hit)} {sign} for {seconds} s")
        signs[sign](*hit)
        self.cluster.clock.after(seconds, nodes.repair, *hit)

    def crash(self):
        if pod := self._any_pod():
            self._tell(f"{raw.name_of(pod)} crashes")
            self.cluster.kubelets.end(pod)

    def squat(self):
        """Someone else's pod takes an empty node, for a while."""
        server, node = self.cluster.server, self.random.choice(self.cluster.nodes.names)
        if server.get("nodes", node) and not server.pods_on(node):
            self._tell(f"a foreign pod takes {node}")
            self.cluster.create(objects.foreign_pod(self._name("foreign"), node))
            self.cluster.clock.after(100, server.delete, server.pods_on(node)[0])

    def forge(self):
        cluster, choice = self.cluster, self.random.choice
        if (model := self._any_pod()) and choice([True, False]):
            notes = raw.annotations_of(model) | {"rackslice.io/node": choice(cluster.nodes.names)}
            pod = objects.template(annotations=notes, nodeSelector={"no": "where"})
            self._tell(f"a pod poses as {raw.name_of(model)}, on {notes['rackslice.io/node']}")
            cluster.create(raw.merged(pod, {"kind": "Pod", "metadata": {"name": self._name("as")}}))
        elif job := cluster.job(choice(self.names)):
            key = choice(["resized", "requeue-at", "slice-size", "node", "unheard-of"])
            self._tell(f"{raw.name_of(job)} gets a bad {key}")
            cluster.annotate(job, {f"rackslice.io/{key}": choice(["", "4/400", "x" * 50_000])})

    def _any_pod(self):
        pods = [pod for name in self.names for pod in self.cluster.pods(name) if raw.runs(pod)]
        return self.random.choice(pods) if pods else None

    def _intercept(self, write, send):
        self.deletions.see(write)
        fault = None
        if self._network.random() < self._write_faults:
            fault = self._network.choice(
                ["refused"] * 4 + ["unanswered"] * 4 + ["dies", "dies after"]
            )
        if fault not in ("refused", "dies"):
            answer = send()
        if fault is None:
            return answer
        self._tell(f"{write.method} {write.path}: {fault}")
        if fault.startswith("dies"):
            self.cluster.clock.after(self._network.choice([0.5, 15]), self.restart)
            raise Killed
        raise ApiError(fault, 500 if fault == "refused" else 0)

    def _name(self, prefix):
        self._serial += 1
        return f"{prefix}{self._serial}"

    def _tell(self, message):
        line = {"time": self.cluster.clock.now, "event": "storm", "message": f"** {message}"}
        self.cluster.log.append(line)


def unexplained(cluster, name):
    """What is wrong with a workload on a healthy pool, where nothing has happened for long."""
    workload = cluster.workload(name)
    if workload is None or raw.holds(workload, "Finished"):
        return None
    pods, running = cluster.pods(name), len(cluster.running(name))
    if running == size_of(workload) or (workload["spec"]["active"] and not cluster.has_quota(name)):
        return None
    if may_run(workload) and running and all(raw.runs(pod) or raw.ended(pod) for pod in pods):
        return None  # The missing pods are their owner's to create.
    if any(raw.live(pod) and raw.pin_of(pod) and not raw.runs(pod) for pod in pods):
        return f"{name} has a pinned pod that does not run"
    if running:
        prefix = raw.owner_of(workload).get("kind", "pods").lower()
        jobs = cluster.scheduler().jobs.items()
        states = {each.state for key, each in jobs if key.startswith(f"team/{prefix}/{name}")}
        # The pods of a sweep are evicted one by one.
        return None if states & {"stalled", "queued"} else f"{name} lacks pods, and is not stalled"
    if not any(cluster.events(name, reason) for reason in _REASONS):
        return f"{name} does not run, and no Event says why"
    return None


@pytest.mark.parametrize("seed", seeds())
def test_no_harm_is_done_and_everything_settles(cluster, seed):
    print(f"To repeat this run: RACKSLICE_SEEDS={seed}-{seed}")
    storm = Storm(cluster, seed)
    for _ in range(_STEPS):
        storm.step()
        assert not cluster.bookings.twice, "a node was given twice"
        assert not storm.needless, "a healthy pod was deleted for nothing"
    storm.calm()
    # Long enough for the last repair, a rejection to lapse, and a Job's longest back-off.
    cluster.run(700)
    writes = cluster.writes_in(120) and cluster.writes_in(120) and cluster.writes_in(120)
    assert not writes, "it never settles"
    assert not storm.needless, "a healthy pod was deleted for nothing"
    assert not cluster.logged("warning", source="workload"), "deciding raised"
    assert not list(filter(None, (unexplained(cluster, name) for name in storm.names)))

    for name in storm.names:
        for body in filter(None, [cluster.job(name), *cluster.pods(name)]):
            cluster.server.delete(body)
    cluster.run(60)
    assert not list(cluster.scheduler().jobs), "nodes are still held"
    last = objects.job("last", 24, queue="borrowers", annotations={"rackslice.io/slice-size": "6"})
    cluster.launch(last)
