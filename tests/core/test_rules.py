"""Random histories on small fleets, judged by the referee after every step.

RACKSLICE_EXAMPLES=5000 runs that many histories, and different ones each time.
"""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from rackslice import Job, Policy, Topology
from tests.core.effort import effort
from tests.core.referee import EVERY_DEADLINE_S, Referee


def mostly(usual, *others):
    return st.sampled_from([usual] * 2 * len(others) + list(others))


POLICIES = st.builds(
    Policy,
    spares=st.sampled_from([1, 0, 1, 2, "pooled"]),
    lend=mostly(True, False),
    standby=mostly(0, 1, 2, "auto"),
    standby_slice_size=st.sampled_from([16, 3]),
    preempt=st.booleans(),
    move_slices=mostly(True, False),
    backfill=mostly(True, False),
    defrag=st.booleans(),
    stall_timeout_s=mostly(None, 1000.0),
    repeat_failures=mostly(None, 1),
)


def topology_of(racks, rack_size):
    tree = {}
    for path, nodes in racks.items():
        *domains, rack = path.split("/")
        branch = tree
        for domain in domains:
            branch = branch.setdefault(domain, {})
        branch[rack] = list(nodes)
    return Topology(tree, rack_size=rack_size)


@st.composite
def topologies(draw):
    """Two to six uneven racks, on one to three levels."""
    depth, size = draw(st.integers(1, 3)), draw(st.integers(4, 7))
    racks = {}
    for rack in range(draw(st.integers(2, 6))):
        path = [f"z{draw(st.integers(0, 1))}", f"b{draw(st.integers(0, 2))}", f"r{rack}"]
        listed = size - draw(mostly(0, 1, 2))
        racks["/".join(path[-depth:])] = [f"r{rack}n{node}" for node in range(listed)]
    return topology_of(racks, draw(mostly(size, None)))


def some_job(random, name, topology):
    """Uniform draws, since Hypothesis's own favour simple jobs that seldom meet one another."""

    def chance(share):
        return random.random() < share

    fields = {
        "priority": random.choice([0, 0, 1, 2]),
        "preemptible": chance(0.3),
        "movable": chance(0.5),
        "managed": not chance(0.05),
        "duration_s": random.choice([None, None, 500, 5000]),
    }
    if chance(0.12):
        fields["racks"] = random.sample(list(topology.racks), 2)
    if chance(0.2):
        return Job(name, gpus=random.randint(1, 4), **fields)
    slice_size = random.randint(1, 5)
    nodes = random.randint(1, slice_size * random.choice([1, 2, 4]))
    return Job(
        name,
        nodes,
        slice_size=slice_size,
        min_nodes=random.randint(1, nodes) if chance(0.3) else None,
        within=random.choice(topology.levels) if chance(0.25) else None,
        spread=chance(0.15),
        **fields,
    )


RANDOM = st.randoms(use_true_random=True)
has_jobs = precondition(lambda self: self.model.jobs)


class Rules(RuleBasedStateMachine):
    @initialize(topology=topologies(), policy=POLICIES, random=RANDOM)
    def build(self, topology, policy, random):
        self.referee = Referee(topology, policy)
        self.model, self.names = self.referee.model, 0
        for _ in topology.racks:
            self.place(random)

    def new_job(self, random):
        self.names += 1
        return some_job(random, f"job-{self.names}", self.model.topology)

    def known_job(self, random):
        return random.choice(list(self.model.jobs.values()))

    @rule(random=RANDOM)
    def place(self, random):
        self.referee.place(self.new_job(random))

    @rule(random=RANDOM)
    def submit(self, random):
        self.referee.submit(self.new_job(random))

    @has_jobs
    @rule(random=RANDOM)
    def release(self, random):
        self.referee.release(self.known_job(random).name)

    @has_jobs
    @rule(random=RANDOM)
    def resize(self, random):
        job = self.known_job(random)
        if job.nodes:
            least = job.min_nodes or 1
            self.referee.resize(job.name, random.randint(least, max(least, 4 * job.slice_size)))

    @has_jobs
    @rule(random=RANDOM)
    def checkpointed(self, random):
        self.referee.checkpointed(self.known_job(random).name)

    @rule(random=RANDOM)
    def adopt(self, random):
        is_known = self.model.jobs and random.random() < 0.3
        job = self.known_job(random) if is_known else self.new_job(random)
        free = [node for node in self.model.rack_of if set(self.model.holders(node)) <= {job.name}]
        first = random.randint(0, len(free))
        nodes = [*free[first:], *free[:first]][: job.nodes or 1]
        if len(nodes) == (job.nodes or 1):
            if job.managed and random.random() < 0.3:
                nodes[random.randrange(len(nodes))] = None
            self.referee.adopt(job, nodes)

    @rule(random=RANDOM, method=mostly("fail", "drain"))
    def lose_nodes(self, random, method):
        is_burst = random.random() < 0.5
        nodes = random.choice(list(self.model.racks.values())) if is_burst else self.model.rack_of
        count = min(random.choice([1, 1, 2, 3, 7 if is_burst else 1]), len(nodes))
        self.referee.change_nodes(method, random.sample(list(nodes), count))

    @precondition(lambda self: self.model.failed or self.model.draining)
    @rule(random=RANDOM)
    def regain_nodes(self, random):
        for method, nodes in ("repair", self.model.failed), ("undrain", self.model.draining):
            present = sorted(nodes & self.model.rack_of.keys())
            chosen = random.sample(present, random.randint(0, len(present)))
            self.referee.change_nodes(method, chosen)

    @rule(wait_s=st.sampled_from([0, 700, 4000, EVERY_DEADLINE_S]))
    def cycle(self, wait_s):
        self.referee.cycle(self.referee.scheduler.now + wait_s)

    @rule(random=RANDOM, max_nodes=mostly(None, 1, 4))
    def defragment(self, random, max_nodes):
        job = self.new_job(random) if random.random() < 0.7 else None
        self.referee.defragment(job, max_nodes)

    @rule(policy=POLICIES)
    def set_policy(self, policy):
        self.referee.set_policy(policy)

    @rule(random=RANDOM)
    def set_topology(self, random):
        """One node vanishes, appears or is cabled into another rack."""
        racks = {path: list(nodes) for path, nodes in self.model.racks.items()}
        source, target = random.sample(list(racks.values()), 2)
        self.names += 1
        node = f"new-{self.names}"
        if len(source) > 2 and random.random() < 0.7:
            node = source.pop(random.randrange(len(source)))
        if len(target) < 8 and random.random() < 0.7:
            target.append(node)
        self.referee.set_topology(topology_of(racks, None))


TestRules = Rules.TestCase
TestRules.settings = effort(120, stateful_step_count=40)
