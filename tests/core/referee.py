"""Drives a scheduler and holds each of its decisions to the design's rules."""

from functools import partial
from itertools import groupby

from rackslice import ActionKind, Cause, JobState, Reason, Scheduler
from tests.core import omissions
from tests.core.mirror import Mirror
from tests.core.model import borrows, cut
from tests.core.stories import rows

# Longer than any wait that the tests' policies set, the damper's longest included.
EVERY_DEADLINE_S = 10_000
# A cycle may put off a move or a search for one to the next.
MOST_CYCLES = 8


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
        waiting = [claim.job for claim in scheduler.waiting()]
        reserving = [name for name in waiting if not borrows(model.jobs[name])]
        is_settled = scheduler.next_due() != scheduler.now
        for name, status in scheduler.jobs.items():
            seats = tuple(model.seats.get(name, ()))
            assert (status.job, status.nodes) == (model.jobs[name], seats), "the mirror differs"
            assert status.gpus == model.gpus.get(name, ())
            assert (status.state is JobState.QUEUED) == (not seats)
            assert (status.state is JobState.STALLED) == (None in seats)
            if seats and status.job.managed:
                omissions.check_recovery(model, status.job, reserving, is_settled)
        if model.policy.spares != "pooled":
            rooms = model.rooms(model.policy.spares)
            assert scheduler.occupancy().room.tolist() == list(rooms.values())
            if model.policy.standby == 0:
                assert scheduler.capacity(2) == sum(room // 2 for room in rooms.values())

    def place(self, job):
        model, before = self.model, self.scheduler.snapshot()
        ranks, ways = omissions.best_start(self.model, job)
        rooms = model.rooms(model.most_spares)
        spares = {rack: len(model.available(rack)) - rooms[rack] for rack in rooms}
        has_claims = bool(model.claims())
        # Where the standby leaves little choice of racks, keeping it comes before the span.
        spans_least = model.is_exact and (
            not model.policy.standby
            or model.standby_slices(rooms) >= model.policy.standby + len(cut(job, ranks))
        )
        explanation = self.scheduler.explain(job)
        assert self.scheduler.snapshot() == before, "explain changed the state"

        decision = self.call_for(job)("place", job, told=lambda: model.jobs.update({job.name: job}))
        assert explanation.refusal == decision.refusal
        if not decision:
            omissions.check_refusal(model, job)
            assert str(decision.refusal)
            return
        start = next(action for action in decision.actions if action.job == job.name)
        earlier = decision.actions[: decision.actions.index(start)]
        assert explanation.nodes == start.new
        assert set(explanation.evicted) == {action.job for action in earlier}
        assert len(start.new) >= ranks, "rule 1: more slices fit"
        assert not (ranks and any(action.cause is Cause.PREEMPTION for action in earlier))
        racks = [model.rack_of[start.new[part[0]]] for part in cut(job, len(start.new))]
        if ways and model.is_exact and job.nodes:
            assert not spans_least or model.span(racks) == min(map(model.span, ways)), "rule 4"
            self.check_neighbours(racks[: len(start.new) // job.slice_size])
            if len(racks) == 1 and not borrows(job) and not has_claims:
                self.check_best_rack(ranks, racks[0], [way[0] for way in ways], rooms, spares)

    def check_neighbours(self, racks):
        for level in self.model.topology.levels:
            runs = [key for key, _ in groupby(self.model.domain(rack, level) for rack in racks)]
            assert len(runs) == len(set(runs)), "rule 4: neighbours are not next in rank"

    def check_best_rack(self, size, chosen, choices, rooms, spares):
        if self.model.policy.repeat_failures is not None:
            return
        assert rooms[chosen] == min(rooms[rack] for rack in choices), "rule 4: not the tightest"
        if rooms[chosen] == size:
            best = max(spares[rack] for rack in choices if rooms[rack] == size)
            assert spares[chosen] == best, "rule 4: another rack has more spares"

    def submit(self, job):
        def told():
            self.model.jobs[job.name] = job
            self.model.submitted.add(job.name)

        decision = self.call("submit", job, told=told)
        assert not decision.actions
        if not decision:
            assert decision.refusal.reason is Reason.TOO_LARGE
            assert not omissions.best_start(self.model, job)[1], "too large, but it fits now"

    def release(self, name):
        def told():
            if name not in self.model.seats:
                self.model.forget(name)

        assert self.call_for(self.model.jobs[name])("release", name, told=told)

    def resize(self, name, nodes):
        model = self.model
        job, ranks = model.jobs[name].replace(nodes=nodes), len(model.seats.get(name, ()))
        fits = 0 < nodes <= ranks or (
            0 < ranks < nodes and omissions.can_grow(model, job, nodes - ranks)
        )
        decision = self.call_for(job)(
            "resize", name, nodes, told=lambda: model.jobs.update({name: job})
        )
        assert decision or not fits, "rule 3: refused, but it can grow"

    def adopt(self, job, nodes):
        told = partial(self.model.expect_adoption, job, nodes)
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
        model, wait_s = self.model, now - self.scheduler.now
        stalled = {name for name, seats in model.seats.items() if None in seats}
        actions = self.call_without_say("cycle", now).actions
        for _ in range(MOST_CYCLES):
            if self.scheduler.next_due() == now:
                actions += self.call("cycle", now).actions
        assert self.scheduler.next_due() != now, "cycles do not come to rest"
        unchanged = model.jobs.keys() - {action.job for action in actions}
        claims = self.scheduler.waiting()
        omissions.check_queue(model, claims, now)
        if wait_s >= EVERY_DEADLINE_S:
            omissions.check_overdue_drains(model, claims)
            omissions.check_regrowth(model, claims, unchanged)
            overdue = [name for name in stalled & unchanged if model.jobs[name].managed]
            assert model.policy.stall_timeout_s is None or not overdue, "no time-out"
        assert not self.call("cycle", now).actions, "a cycle left work undone"

    def checkpointed(self, name):
        self.call_for(self.model.jobs[name])("checkpointed", name)

    def defragment(self, job, max_nodes):
        model, before = self.model, self.scheduler.snapshot()
        plan = self.scheduler.plan_defrag(job, max_nodes=max_nodes)
        assert self.scheduler.snapshot() == before, "planning changed the state"
        assert plan or not (job and omissions.best_start(self.model, job)[0]), (
            "no plan, but it fits"
        )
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
