"""Fleets in a bad state, and the calls that a host goes on making in each.

`bad_states` times these calls and `hot` counts their instructions. Like `hot`, it avoids NumPy.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count
from random import Random
from typing import Any

from rackslice import ActionKind, Decision, Job, JobState, Policy, Reason, Scheduler, Topology
from rackslice._bench.fleets import SLICE_SIZE
from rackslice._bench.timing import require

Observer = Callable[[str | None, Callable[..., Decision], tuple[Any, ...]], Decision]
"""Makes a call, given its row in the report (`None` for no row), the method and its arguments."""

CYCLE_S = 5.0
QUEUE_DEPTH = 1_000
PLAIN, PREEMPT, PREEMPT_AND_DEFRAG = (
    Policy(),
    Policy(preempt=True),
    Policy(preempt=True, defrag=True),
)


def unobserved(
    row: str | None, method: Callable[..., Decision], arguments: tuple[Any, ...]
) -> Decision:
    return method(*arguments)


def kinds(decision: Decision) -> list[ActionKind]:
    return [action.kind for action in decision.actions]


def flattened(racks: Iterable[Sequence[str]]) -> list[str]:
    return [node for rack in racks for node in rack]


class BadFleet:
    """A healthy fleet when built. Call `enter` once, `round` many times, and then `leave`.

    From `enter` on, every change goes through `call`, so that an observer can replay them.
    """

    def __init__(self, racks: int, policy: Policy = PLAIN) -> None:
        self.scheduler = Scheduler(Topology.nvl72(racks), policy)
        self.racks = list(self.scheduler.topology.racks.values())
        self.random = Random(0)
        self.observer: Observer = unobserved

    def enter(self) -> None:
        """Bring the bad state about, and run the first cycle in it."""
        raise NotImplementedError

    def round(self) -> None:
        """A few ordinary events. They cost alike on any fleet if a call costs what it changes."""

    def leave(self, rounds: int) -> None:
        """Check that the state has lasted, and serve what waits, in about this many steps."""

    def call(self, row: str | None, method: Callable[..., Decision], *arguments: Any) -> Decision:
        return self.observer(row, method, arguments)

    def cycle(self, row: str | None, after_s: float = CYCLE_S) -> Decision:
        return self.call(row, self.scheduler.cycle, self.scheduler.now + after_s)

    def start(self, job: Job, nodes: Sequence[str] | None = None) -> Job:
        decision = self.scheduler.adopt(job, nodes) if nodes else self.scheduler.place(job)
        require(decision, f"{job.name} to start")
        return job

    def rack_around(self, node: str) -> Sequence[str]:
        return self.scheduler.topology.racks[self.scheduler.node(node).rack]

    def require_state(self, jobs: Iterable[Job], state: JobState) -> None:
        for job in jobs:
            require(self.scheduler.job(job.name).state is state, f"{job.name} to be {state}")


class Busy(BadFleet):
    """A full fleet. Its `neighbours` fail, end and start again, which serves nothing that waits."""

    def __init__(self, racks: int, policy: Policy = PLAIN) -> None:
        super().__init__(racks, policy)
        self.neighbours: list[Job] = []

    def round(self) -> None:
        scheduler, choice = self.scheduler, self.random.choice

        node = choice(scheduler.nodes_of(choice(self.neighbours).name))
        require(kinds(self.call("swap", scheduler.fail, node)) == [ActionKind.SWAP], "a swap")
        self.cycle("cycle after a swap")
        self.call("repair", scheduler.repair, node)
        self.cycle("cycle after a repair")

        job = choice(self.neighbours)
        self.call("release", scheduler.release, job.name)
        self.cycle("cycle after a release")
        self._place_again(job)
        self.cycle("cycle after a place")

        job = choice(self.neighbours)
        self.call("release", scheduler.release, job.name)
        self.call("submit", scheduler.submit, job)
        self.cycle("cycle after a release and a submit")
        # Its room may be reserved now. It goes back all the same, so that the fleet stays full.
        if scheduler.job(job.name).state is JobState.QUEUED:
            self.call(None, scheduler.release, job.name)
            self._place_again(job)

        self.call(None, scheduler.submit, Job("borrower", gpus=1, preemptible=True))
        self.call(None, scheduler.release, "borrower")
        self.cycle("cycle after a borrower")

    def _place_again(self, job: Job) -> None:
        decision = self.call("place", self.scheduler.place, job)
        require(kinds(decision) == [ActionKind.START], "a job to fit the room that it left")


class Calm(Busy):
    """Nothing waits: the figures to compare the others with.

    A rack holds a job of 12 nodes and a movable one of 4 and of lower priority, so neither
    preemption nor defragmentation can clear one. Subclasses keep the first racks for `troubled`.
    """

    def __init__(self, racks: int, policy: Policy = PLAIN) -> None:
        super().__init__(racks, policy)
        self.troubled = self.start_troubled()
        self.large_jobs: list[Job] = []
        used = sum(job.nodes for job in self.troubled) // SLICE_SIZE
        for index, nodes in enumerate(self.racks[used:]):
            large = self.start(Job(f"large-{index}", 12), nodes[:12])
            small = self.start(Job(f"small-{index}", 4, priority=-1, movable=True), nodes[12:16])
            self.large_jobs.append(large)
            self.neighbours.append(small)

    def start_troubled(self) -> list[Job]:
        return []

    def enter(self) -> None:
        require(not self.cycle("first cycle").actions, "a calm fleet")


class Troubled(Calm):
    """There are a quarter as many running jobs that wait for a rack as there are racks."""

    def start_troubled(self) -> list[Job]:
        return [
            self.start(Job(f"troubled-{index}", SLICE_SIZE), nodes[:SLICE_SIZE])
            for index, nodes in enumerate(self.racks[: len(self.racks) // 4])
        ]

    def cause_trouble(self) -> None:
        raise NotImplementedError

    def waits(self, job: Job) -> bool:
        raise NotImplementedError

    def require_waiting(self, jobs: int) -> None:
        waiting = sum(map(self.waits, self.troubled))
        require(waiting == jobs, f"{jobs} jobs to wait, not {waiting}")

    def enter(self) -> None:
        self.cause_trouble()
        self.cycle("first cycle")
        self.cycle("first cycle past the deadlines", self.scheduler.policy.drain_deadline_s)
        self.require_waiting(len(self.troubled))

    def leave(self, rounds: int) -> None:
        self.require_waiting(len(self.troubled))
        # A third are left, so that the last of these calls is still made in the bad state.
        served = min(rounds, len(self.troubled) * 2 // 3)
        scheduler = self.scheduler
        for large in self.random.sample(self.large_jobs, served):
            rack = self.rack_around(scheduler.nodes_of(large.name)[0])
            names = {name for node in rack for name in scheduler.node(node).jobs}
            for name in sorted(names - {large.name}):
                self.call(None, scheduler.release, name)
            self.call("release that frees a rack", scheduler.release, large.name)
            self.cycle("cycle after a rack is freed")
        self.require_waiting(len(self.troubled) - served)


class Stalled(Troubled):
    """Whole racks have failed, and their slices have nowhere to go."""

    def cause_trouble(self) -> None:
        self.call("outage", self.scheduler.fail, *flattened(self.racks[: len(self.troubled)]))

    def waits(self, job: Job) -> bool:
        return self.scheduler.job(job.name).state is JobState.STALLED


class Draining(Troubled):
    """Whole racks are past their drain deadline, and their slices have nowhere to go."""

    def cause_trouble(self) -> None:
        self.call("drain", self.scheduler.drain, *flattened(self.racks[: len(self.troubled)]))

    def waits(self, job: Job) -> bool:
        return self.scheduler.node(self.scheduler.nodes_of(job.name)[0]).draining


class Shrunk(Troubled):
    """Elastic jobs of two slices have each lost one, and are due to regrow."""

    def start_troubled(self) -> list[Job]:
        return [
            self.start(
                Job(f"troubled-{index}", 2 * SLICE_SIZE, min_nodes=SLICE_SIZE),
                flattened(rack[:SLICE_SIZE] for rack in self.racks[2 * index : 2 * index + 2]),
            )
            for index in range(len(self.racks) // 4)
        ]

    def cause_trouble(self) -> None:
        broken = self.racks[: 2 * len(self.troubled) : 2]
        self.call("outage", self.scheduler.fail, *flattened(rack[:3] for rack in broken))

    def waits(self, job: Job) -> bool:
        return len(self.scheduler.nodes_of(job.name)) < job.nodes


class Blocked(Busy):
    """The `arrivals` join the queue of a full fleet, and none of them can start."""

    arrivals: list[Job]

    def enter(self) -> None:
        for job in self.arrivals:
            require(self.call(None, self.scheduler.submit, job), f"{job.name} to be queued")
        require(not self.cycle("first cycle").actions, "nothing to start")

    def leave(self, rounds: int) -> None:
        self.require_state(self.arrivals, JobState.QUEUED)


class LargeHead(Blocked):
    """The head needs a quarter of the racks. Every running job has a known end."""

    def __init__(self, racks: int) -> None:
        super().__init__(racks)
        for index in range(4 * racks):
            job = Job(f"small-{index}", 4, duration_s=self.random.uniform(1e4, 1e5))
            self.neighbours.append(self.start(job))
        # These are too long to backfill, and too large for the room that a neighbour leaves.
        later = [Job(f"later-{index}", 8, duration_s=2e5) for index in range(9)]
        self.arrivals = [Job("head", racks // 4 * SLICE_SIZE), *later]


class LargeHeadWithBackfill(LargeHead):
    """The room that a job leaves is for later ones to take, wherever the head does not need it."""

    def __init__(self, racks: int) -> None:
        super().__init__(racks)
        self.arrivals = self.arrivals[:1]
        self._serials = count()

    def enter(self) -> None:
        for _ in range(9):
            self._submit(priority=-1)
        super().enter()

    def round(self) -> None:
        # Most stay, so that the head never starts, however many rounds there are.
        if len(self.neighbours) > 2 * len(self.racks):
            job = self.neighbours.pop(self.random.randrange(len(self.neighbours)))
            self.call("release", self.scheduler.release, job.name)
            self._submit(priority=0)
            self.cycle("cycle after a release and a submit")

    def _submit(self, priority: int) -> None:
        name, duration_s = f"later-{next(self._serials)}", self.random.choice([1e3, 2e5, 2e5])
        job = Job(name, 4, priority=priority, duration_s=duration_s)
        self.call("submit", self.scheduler.submit, job)


class TooFewVictims(Blocked):
    """The head may preempt half the fleet, and needs one slice more than that."""

    def __init__(self, racks: int) -> None:
        super().__init__(racks, PREEMPT)
        half = racks // 2
        self.start(Job("pretrain", (racks - half) * SLICE_SIZE, priority=9))
        self.neighbours = [self.start(Job(f"low-{index}", 4)) for index in range(4 * half)]
        self.arrivals = [Job("head", (half + 1) * SLICE_SIZE, priority=5)]


class UselessVictims(Blocked):
    """Jobs of twenty sizes may preempt most of every rack, and all of none."""

    def __init__(self, racks: int) -> None:
        super().__init__(racks, PREEMPT)
        for index, nodes in enumerate(self.racks):
            self.start(Job(f"high-{index}", 4, priority=9), nodes[:4])
            self.neighbours.append(self.start(Job(f"low-{index}", 12), nodes[4:16]))
        self.arrivals = [Job(f"waits-{n}", n * SLICE_SIZE, priority=5) for n in range(1, 21)]


class DeepQueue(BadFleet):
    """A thousand jobs of random sizes and priorities are queued at every cycle.

    A job ends before each, and the queue is topped up: preemption would soon empty it otherwise.
    """

    def __init__(self, racks: int, policy: Policy = PLAIN, within: str | None = None) -> None:
        super().__init__(racks, policy)
        self._within = within
        self._serials, self._sizes = count(), count()
        self._names: list[str] = []
        self._queued: set[str] = set()
        nodes = 0
        while nodes < racks * SLICE_SIZE:
            nodes += self._submit(None).nodes
        self._cycle(None)

    def _size(self) -> int:
        return self.random.randint(1, self.random.choice([SLICE_SIZE, 256]))

    def _submit(self, row: str | None) -> Job:
        random = self.random
        job = Job(
            f"job-{next(self._serials)}",
            self._size(),
            priority=random.randrange(100),
            movable=self.scheduler.policy.defrag,
            within=self._within,
        )
        require(self.call(row, self.scheduler.submit, job), f"{job.name} to be queued")
        self._names.append(job.name)
        self._queued.add(job.name)
        return job

    def _top_up(self, row: str | None) -> None:
        self._submit(row)
        while len(self._queued) < QUEUE_DEPTH:
            self._submit(row)

    def _cycle(self, row: str | None) -> None:
        for action in self.cycle(row).actions:
            if action.kind is ActionKind.START:
                self._queued.remove(action.job)
            elif action.kind is ActionKind.EVICT:
                self._queued.add(action.job)

    def enter(self) -> None:
        self._top_up(None)
        self._cycle("first cycle")

    def round(self) -> None:
        names = self._names
        while names[index := self.random.randrange(len(names))] in self._queued:
            pass
        names[index], names[-1] = names[-1], names[index]
        self.call("release", self.scheduler.release, names.pop())
        self._top_up("submit")
        self._cycle("cycle after a release and a submit")
        self._cycle("cycle after a cycle")

    def leave(self, rounds: int) -> None:
        self._top_up(None)
        queued = [s.job for s in self.scheduler.jobs.values() if s.state is JobState.QUEUED]
        require(len(queued) >= QUEUE_DEPTH, f"{QUEUE_DEPTH} queued jobs")
        shapes = {(job.nodes, job.priority) for job in queued}
        require(len(shapes) > QUEUE_DEPTH // 2, "most queued jobs to be unlike any other")


class UnlikeQueue(DeepQueue):
    """The same, with sizes up to 2,000 that seldom repeat, so that most jobs lead a line."""

    def _size(self) -> int:
        return 1 + next(self._sizes) * 389 % min(2 * QUEUE_DEPTH + 3, len(self.racks) * 4)


class LargeDefrag(BadFleet):
    """A third of the fleet is free, in holes, and a job needs an eighth of the racks whole."""

    def __init__(self, racks: int) -> None:
        super().__init__(racks, Policy(defrag=True))
        names: list[str] = []
        while True:
            job = Job(f"small-{len(names)}", self.random.choice([1, 2, 4]), movable=True)
            if not self.scheduler.place(job):
                break
            names.append(job.name)
        for name in self.random.sample(names, len(names) // 3):
            self.scheduler.release(name)

    def enter(self) -> None:
        job = Job("head", len(self.racks) // 8 * SLICE_SIZE)
        refusal = self.scheduler.explain(job).refusal
        require(refusal and refusal.reason is Reason.FRAGMENTED, "a fragmented fleet")
        self.call(None, self.scheduler.submit, job)
        require(ActionKind.MOVE in kinds(self.cycle("first cycle")), "jobs to move")
        self.require_state([job], JobState.RUNNING)


class HugeJob(BadFleet):
    """One job has half the fleet. A quarter of its racks fail, and then one slice at a time."""

    def __init__(self, racks: int, slice_size: int) -> None:
        super().__init__(racks)
        self._job = self.start(Job("huge", racks // 2 * SLICE_SIZE, slice_size=slice_size))
        # `nodes_of` takes time in proportion to the job, and would empty the processor's cache.
        self._nodes = list(self.scheduler.nodes_of("huge"))

    def _fail(self, row: str, nodes: Iterable[str], expected: list[ActionKind]) -> None:
        decision = self.call(row, self.scheduler.fail, *nodes)
        require(kinds(decision) == expected, f"{len(expected)} of {expected[0]}")
        for action in decision.actions:
            for rank, node in zip(action.ranks, action.new, strict=True):
                self._nodes[rank] = node

    def enter(self) -> None:
        racks = len(self.racks) // 8
        nodes = flattened(map(self.rack_around, self._nodes[: racks * SLICE_SIZE : SLICE_SIZE]))
        self._fail(
            "outage", nodes, [ActionKind.MOVE] * (racks * SLICE_SIZE // self._job.slice_size)
        )
        self.cycle("first cycle")

    def round(self) -> None:
        scheduler, size = self.scheduler, self._job.slice_size
        node = self.random.choice(self._nodes)
        self._fail("swap", [node], [ActionKind.SWAP])
        self.call("repair", scheduler.repair, node)

        first = self.random.randrange(0, len(self._nodes), size)
        lost = self._nodes[first : first + size]
        lost += [node for node in self.rack_around(lost[0]) if not scheduler.node(node).jobs]
        self._fail("slice move", lost, [ActionKind.MOVE])
        self.cycle("cycle after a slice move")
        self.call("repair of a slice's nodes", scheduler.repair, *lost)

    def leave(self, rounds: int) -> None:
        self.require_state([self._job], JobState.RUNNING)


class MixedOutage(BadFleet):
    """One outage stalls many large jobs, ahead of as many small ones whose slices can move."""

    def __init__(self, racks: int) -> None:
        super().__init__(racks)
        self._jobs = jobs = racks // 9 * 4
        self._broken = self.racks[: jobs + jobs // 4]
        for index, nodes in enumerate(self.racks[:jobs]):
            self.start(Job(f"large-{index}", SLICE_SIZE), nodes[:SLICE_SIZE])
        for index, nodes in enumerate(self._broken[jobs:]):
            for first in range(0, SLICE_SIZE, 4):
                self.start(Job(f"small-{index}-{first}", 4), nodes[first : first + 4])
        for index, nodes in enumerate(self.racks[len(self._broken) :]):
            self.start(Job(f"bystander-{index}", 4), nodes[:4])

    def enter(self) -> None:
        done = kinds(self.call("outage", self.scheduler.fail, *flattened(self._broken)))
        stalls, moves = done.count(ActionKind.STALL), done.count(ActionKind.MOVE)
        require(stalls == moves == self._jobs, "large jobs to stall and small ones to move")
        self.cycle("first cycle")


class Repairs(BadFleet):
    """A quarter of a full fleet has failed. Its nodes come back one at a time."""

    def __init__(self, racks: int, *, shuffled: bool = False, one_job: bool = False) -> None:
        super().__init__(racks)
        if one_job:
            self._jobs = [self.start(Job("huge", racks * SLICE_SIZE))]
        else:
            self._jobs = [self.start(Job(f"job-{index}", SLICE_SIZE)) for index in range(racks)]
        self._failed = flattened(self.racks[: racks // 4])
        if shuffled:
            self.random.shuffle(self._failed)

    def enter(self) -> None:
        decision = self.call("outage", self.scheduler.fail, *self._failed)
        require(set(kinds(decision)) == {ActionKind.STALL}, "nothing but stalls")
        ranks = sum(len(action.ranks) for action in decision.actions)
        require(ranks == len(self.racks) // 4 * SLICE_SIZE, "every failed rack's slice to stall")
        self.cycle("first cycle")

    def round(self) -> None:
        if not self._failed:
            return
        for _ in self.racks[0]:
            self.call("repair", self.scheduler.repair, self._failed.pop())
        self.cycle("cycle after 18 repairs")

    def leave(self, rounds: int) -> None:
        while self._failed:
            self.round()
        self.require_state(self._jobs, JobState.RUNNING)


class RepairsTogether(Repairs):
    """The same nodes come back in one call."""

    def enter(self) -> None:
        super().enter()
        self.call("repair of every node", self.scheduler.repair, *self._failed)
        self._failed = []


BAD_FLEETS: dict[str, Callable[[int], BadFleet]] = {
    "calm": Calm,
    "stalled": Stalled,
    "shrunk": Shrunk,
    "draining": Draining,
    "stalled-preempt-defrag": partial(Stalled, policy=PREEMPT_AND_DEFRAG),
    "shrunk-preempt-defrag": partial(Shrunk, policy=PREEMPT_AND_DEFRAG),
    "draining-preempt-defrag": partial(Draining, policy=PREEMPT_AND_DEFRAG),
    "large-head": LargeHead,
    "large-head-backfill": LargeHeadWithBackfill,
    "too-few-victims": TooFewVictims,
    "useless-victims": UselessVictims,
    "queue": DeepQueue,
    "queue-preempt": partial(DeepQueue, policy=PREEMPT),
    "queue-preempt-defrag": partial(DeepQueue, policy=PREEMPT_AND_DEFRAG),
    "queue-within-preempt": partial(DeepQueue, policy=PREEMPT, within="block"),
    "queue-unlike-preempt": partial(UnlikeQueue, policy=PREEMPT),
    "large-defrag": LargeDefrag,
    "huge-job": partial(HugeJob, slice_size=SLICE_SIZE),
    "huge-job-small-slices": partial(HugeJob, slice_size=4),
    "mixed-outage": MixedOutage,
    "repairs": Repairs,
    "repairs-shuffled": partial(Repairs, shuffled=True),
    "repairs-huge-job": partial(Repairs, one_job=True),
    "repairs-together": RepairsTogether,
}
