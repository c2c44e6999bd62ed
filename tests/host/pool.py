"""A pool of racks under a health filter, on a clock that ticks once a second."""

from rackslice import Job, Scheduler, Topology
from rackslice.host import HealthFilter


class Pool:
    def __init__(self, racks=10, jobs=(), policy=None, **options):
        topology = Topology.nvl72(racks) if isinstance(racks, int) else racks
        self.scheduler = Scheduler(topology, policy)
        for job in jobs:
            assert self.scheduler.submit(job)
        self.scheduler.cycle(0)
        self.options = options
        self.filter = HealthFilter(self.scheduler, **options)
        self.nodes = list(topology.nodes)
        self.racks = [list(nodes) for nodes in topology.racks.values()]
        self.reports = {}
        self.disturbed = set()
        self.was_held = set()

    def see(self, health, *nodes, draining=False):
        """Report the nodes, and return the actions of one turn."""
        self.report(health, *nodes, draining=draining)
        return self.turn()

    def report(self, health, *nodes, draining=False):
        for node in nodes:
            self.reports[node] = health, draining
            self.filter.report(node, health, draining=draining)

    def turn(self):
        actions = [*self.filter.apply(), *self.scheduler.cycle(self.scheduler.now).actions]
        for action in actions:
            ranks = zip(action.ranks, action.old, strict=True)
            self.disturbed |= {(action.job, rank) for rank, old in ranks if old}
        self.was_held |= self.filter.held
        return actions

    def wait(self, seconds):
        actions = []
        for _ in range(seconds):
            self.scheduler.advance(self.scheduler.now + 1)
            actions += self.turn()
        return actions

    def spread(self, health, nodes, at_once, every_s):
        for start in range(0, len(nodes), at_once):
            self.see(health, *nodes[start : start + at_once])
            self.wait(every_s)

    def restart(self):
        self.scheduler = Scheduler.restore(self.scheduler.snapshot())
        self.filter = HealthFilter(self.scheduler, **self.options)
        for node, (health, draining) in self.reports.items():
            self.filter.report(node, health, draining=draining)
        return self.turn()

    def failed(self):
        return {node for node in self.scheduler.topology.nodes if self.scheduler.node(node).failed}


def slices(count, size=16):
    return [Job(f"job{number}", size, slice_size=size) for number in range(count)]
