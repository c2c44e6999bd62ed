"""Drives a scheduler and holds each of its decisions to the design's rules."""

from itertools import groupby

from rackslice import ActionKind, Cause, JobState, Reason, Scheduler
from tests.core.mirror import Mirror
from tests.core.model import borrows, cut, is_protected, start_sizes
from tests.core.stories import rows


def protected_outcome(scheduler):
    return {
        name: (status.state, len(status.nodes), status.nodes.count(None))
        for name, status in scheduler.jobs.items()
        if not borrows(status.job)
    }


class Referee:
    def __init__(self, topology, policy):
        self.scheduler = Scheduler(topology, policy)
        self.model = Mirror(topology, policy)

    def call(self, method, *arguments, told=lambda: None, **options):
        """Make a call. If it is granted, `told` gives the model what the host itself knows."""
        before = self.scheduler.snapshot()
        decision = getattr(self.scheduler, method)(*arguments, **options)

        restored = Scheduler.restore(before)
        again = getattr(restored, method)(*arguments, **options)
        assert (rows(again), again.refusal) == (rows(decision), decision.refusal), "rule 8"
        assert restored.snapshot() == self.scheduler.snapshot(), "rule 8"
        if decision:
            told()
            self.model.follow(decision.actions)
            self.model.recabled.clear()
        else:
            assert not decision.actions
            assert self.scheduler.snapshot() == before, "a refusal changed the state"
        self.check_state()
        return decision

    def call_without_say(self, method, *arguments, told=lambda: None):
        """Rule 6: protected jobs fare the same in a copy that has no borrowers."""
        alone = Scheduler.restore(self.scheduler.snapshot())
        for name in [name for name, job in self.model.jobs.items() if borrows(job)]:
            assert {action.job for action in alone.release(name).actions} <= {name}, "rule 6"
        decision = self.call(method, *arguments, told=told)
        assert bool(getattr(alone, method)(*arguments)) == bool(decision), "rule 6"
        assert protected_outcome(alone) == protected_outcome(self.scheduler), "rule 6"
        return decision

    def call_for(self, job):
        return self.call if borrows(job) else self.call_without_say

    def check_state(self):
        scheduler, model = self.scheduler, self.model
        scheduler.audit()
        assert set(scheduler.jobs) == set(model.jobs)
        for name, status in scheduler.jobs.items():
            seats = tuple(model.seats.get(name, ()))
            assert (status.job, status.nodes) == (model.jobs[name], seats), "the mirror differs"
            assert status.gpus == model.gpus.get(name, ())
            assert (status.state is JobState.QUEUED) == (not seats)
            assert (status.state is JobState.STALLED) == (None in seats)
            if seats and status.job.managed:
                self.check_recovery_is_done(status.job, seats)
        if model.policy.spares != "pooled":
            rooms = model.rooms(model.policy.spares)
            assert scheduler.occupancy().room.tolist() == list(rooms.values())

    def check_recovery_is_done(self, job, seats):
        """Rule 7: no job is left stalled while a rung of the ladder would help."""
        model = self.model
        assert not any(seats[rank] for rank in model.lost(job.name)), "left on a failed node"
        for ranks in cut(job, len(seats)):
            if model.lost(job.name, ranks):
                assert is_protected(job)
                assert not model.can_swap(job.name, ranks), "stalled beside a spare"
                assert not model.destinations(job.name, ranks), "stalled though it could move"
                rest = (len(seats) - len(ranks)) // job.slice_size * job.slice_size
                assert job.min_nodes is None or rest < job.min_nodes, "stalled, but could shrink"

    def best_start(self, job):
        """The largest size at which the job is sure to fit, and each way in which it does."""
        model = self.model
        has_standby = not borrows(job) and model.policy.standby != 0
        if has_standby and not model.is_exact:
            return 0, []
        rooms = model.rooms(model.most_spares, borrows(job))
        for ranks in start_sizes(job):
            if ways := list(model.placements(job, ranks, rooms, standby=has_standby)):
                return ranks, ways
        may_share = model.policy.lend or not borrows(job)
        return int(may_share and model.shares_a_node(job, job.racks or model.racks)), []

    def place(self, job):
        model, before = self.model, self.scheduler.snapshot()
        ranks, ways = self.best_start(job)
        rooms = model.rooms(model.most_spares)
        spares = {rack: len(model.available(rack)) - rooms[rack] for rack in rooms}
        has_claims = bool(model.claims())
        explanation = self.scheduler.explain(job)
        assert self.scheduler.snapshot() == before, "explain changed the state"

        decision = self.call_for(job)("place", job, told=lambda: model.jobs.update({job.name: job}))
        assert explanation.refusal == decision.refusal
        if not decision:
            assert not ranks, "rule 3: refused, but it fits"
            assert str(decision.refusal)
            return
        start = next(action for action in decision.actions if action.job == job.name)
        earlier = decision.actions[: decision.actions.index(start)]
        assert explanation.nodes == start.new
        assert set(explanation.evicted) == {action.job for action in earlier}
        assert len(start.new) >= ranks, "rule 1: more slices fit"
        assert not (ranks and any(action.cause is Cause.PREEMPTION for action in earlier))
        racks = [model.rack_of[start.new[ranks[0]]] for ranks in cut(job, len(start.new))]
        if ways and model.is_exact and job.nodes:
            assert model.span(racks) == min(map(model.span, ways)), "rule 4: it spans too much"
            self.check_neighbours(racks[: len(start.new) // job.slice_size])
            if len(racks) == 1 and not borrows(job) and not has_claims:
                self.check_best_rack(job, racks[0], [way[0] for way in ways], rooms, spares)

    def check_neighbours(self, racks):
        for level in self.model.topology.levels:
            runs = [key for key, _ in groupby(self.model.domain(rack, level) for rack in racks)]
            assert len(runs) == len(set(runs)), "rule 4: neighbours are not next in rank"

    def check_best_rack(self, job, chosen, choices, rooms, spares):
        if self.model.policy.repeat_failures is not None:
            return
        assert rooms[chosen] == min(rooms[rack] for rack in choices), "rule 4: not the tightest"
        if rooms[chosen] == job.nodes:
            best = max(spares[rack] for rack in choices if rooms[rack] == job.nodes)
            assert spares[chosen] == best, "rule 4: another rack has more spares"

    def submit(self, job):
        def told():
            self.model.jobs[job.name] = job
            self.model.submitted.add(job.name)

        decision = self.call("submit", job, told=told)
        assert not decision.actions
        if not decision:
            assert decision.refusal.reason is Reason.TOO_LARGE
            assert not self.best_start(job)[1], "too large, but it fits now"

    def release(self, name):
        def told():
            if name not in self.model.seats:
                self.model.forget(name)

        assert self.call_for(self.model.jobs[name])("release", name, told=told)

    def resize(self, name, nodes):
        model = self.model
        job, ranks = model.jobs[name].replace(nodes=nodes), len(model.seats.get(name, ()))
        fits = 0 < nodes <= ranks or (0 < ranks < nodes and self.can_grow(job, ranks))
        decision = self.call_for(job)(
            "resize", name, nodes, told=lambda: model.jobs.update({name: job})
        )
        assert decision or not fits, "rule 3: refused, but it can grow"

    def can_grow(self, job, ranks):
        model = self.model
        if not model.is_exact or ranks % job.slice_size or not model.permits_its_racks(job.name):
            return False
        rooms = model.rooms(model.most_spares, borrows(job))
        others = model.other_racks(job.name, ())
        return any(model.placements(job, job.nodes - ranks, rooms, others, not borrows(job)))

    def adopt(self, job, nodes):
        def told():
            self.model.jobs[job.name] = job
            self.model.adopted_ranks = len(nodes)

        first = self.call("adopt", job, nodes, told=told).actions[0]
        assert (first.kind, first.new[: len(nodes)]) == (ActionKind.ADOPT, tuple(nodes))

    def change_nodes(self, method, nodes):
        flagged = self.model.failed if method in ("fail", "repair") else self.model.draining
        change = flagged.update if method in ("fail", "drain") else flagged.difference_update
        assert self.call_without_say(method, *nodes, told=lambda: change(nodes))
        before = self.scheduler.snapshot()
        assert not getattr(self.scheduler, method)(*nodes).actions
        assert self.scheduler.snapshot() == before, "repeating it was not harmless"

    def cycle(self, now):
        model = self.model
        self.call_without_say("cycle", now)
        queued = [s.job for s in self.scheduler.jobs.values() if s.state is JobState.QUEUED]
        protected = [job for job in queued if not borrows(job)]
        if protected and not any(None in seats for seats in model.seats.values()):
            head = max(protected, key=lambda job: job.priority)
            assert not self.best_start(head)[0], "the head of the queue fits, but still waits"
        if model.policy.backfill:
            assert not any(self.best_start(job)[0] for job in queued if borrows(job)), "idle room"
        assert not self.call("cycle", now).actions, "a cycle left work undone"

    def checkpointed(self, name):
        self.call_for(self.model.jobs[name])("checkpointed", name)

    def defragment(self, job, max_nodes):
        model, before = self.model, self.scheduler.snapshot()
        plan = self.scheduler.plan_defrag(job, max_nodes=max_nodes)
        assert self.scheduler.snapshot() == before, "planning changed the state"
        assert plan or not (job and self.best_start(job)[0]), "no plan, but it fits"
        moved = {action.job for action in plan.actions if action.cause is Cause.DEFRAG}
        restarted = sum(len(model.seats[name]) for name in moved if model.jobs[name].nodes)
        assert restarted <= plan.restarted_nodes
        if max_nodes is not None:
            assert plan.restarted_nodes <= max_nodes, "over the budget"
        jobs = {job.name: job} if job else {}
        decision = self.call("apply", plan, told=lambda: model.jobs.update(jobs))
        assert bool(decision) == bool(plan)
        assert rows(decision)[: len(plan.actions)] == rows(plan), "apply did something else"

    def set_policy(self, policy):
        self.call_without_say(
            "set_policy", policy, told=lambda: setattr(self.model, "policy", policy)
        )

    def set_topology(self, topology):
        def told():
            model, before = self.model, self.model.rack_of
            model.set_topology(topology)
            model.recabled = {n for n, rack in model.rack_of.items() if before.get(n, rack) != rack}

        self.call_without_say("set_topology", topology, told=told)
