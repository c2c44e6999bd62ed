"""The words in which the stories are told: these racks, this event, this outcome."""

from rackslice import Job, Policy, Scheduler, Topology


def fleet(racks, racks_per_block=16, **policy):
    return Scheduler(Topology.nvl72(racks, racks_per_block=racks_per_block), Policy(**policy))


def one_rack(size, gpus_per_node=4, **policy):
    topology = Topology({"rack": [f"n{n}" for n in range(size)]}, gpus_per_node=gpus_per_node)
    return Scheduler(topology, Policy(spares=0, **policy))


def path(scheduler, rack):
    return list(scheduler.topology.racks)[rack]


def nodes(scheduler, rack):
    return scheduler.topology.racks[path(scheduler, rack)]


def rack_of(scheduler, node):
    return list(scheduler.topology.racks).index(scheduler.node(node).rack)


def racks_of(scheduler, name):
    """The rack of each slice. It fails if one is split."""
    status = scheduler.job(name)
    step, racks = status.job.slice_size, []
    for first in range(0, len(status.nodes), step):
        held = filter(None, status.nodes[first : first + step])
        (rack,) = {rack_of(scheduler, node) for node in held}
        racks.append(rack)
    return racks


def idle(scheduler, rack):
    statuses = map(scheduler.node, nodes(scheduler, rack))
    return [node.name for node in statuses if not (node.jobs or node.failed or node.draining)]


def put(scheduler, rack, name, size, **fields):
    """Run a job on a chosen rack, without tying it there."""
    job = Job(name, size, **fields)
    assert scheduler.adopt(job, idle(scheduler, rack)[:size])
    return job


def rows(decision):
    """Everything that a decision's or a plan's actions say, as plain values."""
    return [
        (a.kind, a.cause, a.job, a.ranks, a.old, a.new, a.old_gpus, a.new_gpus)
        for a in decision.actions
    ]


def told(decision):
    """A decision in short, such as ["evict eval", "swap train"]. It fails on a refusal."""
    assert decision, decision.refusal
    return [f"{action.kind} {action.job}" for action in decision.actions]


def states(scheduler):
    return {name: str(status.state) for name, status in scheduler.jobs.items()}
