"""A host that knows the state from actions alone, and checks each action as it arrives."""

from collections import Counter

from rackslice import ActionKind, Cause
from tests.core.model import Model, borrows, cut, is_protected, size_of, start_sizes

GAINS = (ActionKind.START, ActionKind.GROW, ActionKind.SWAP, ActionKind.MOVE)


class Mirror(Model):
    def expect_adoption(self, job, nodes):
        """An adopt action pads a shorter record with None, so the host must know its own size."""
        self.jobs[job.name], self.adopted_ranks = job, len(nodes)

    def follow(self, actions):
        # A job that clears racks for itself owes the standby no more than it found.
        self.rooms_uncleared = None
        self.seated = set()
        for position, action in enumerate(actions):
            name = action.job
            if action.cause in (Cause.PREEMPTION, Cause.DEFRAG) and not self.rooms_uncleared:
                self.rooms_uncleared = self.rooms(self.least_spares)
            self.check_encoding(action)
            if action.cause is Cause.RECLAIM:
                self.check_in_the_way(action, actions[position + 1 :])
            if action.cause is Cause.PREEMPTION:
                self.check_preemption(action, actions[position + 1 :])
            if action.cause is Cause.DEFRAG:
                assert self.jobs[name].movable, "an unmovable job was moved"
            getattr(self, f"check_{action.kind}")(action, self.jobs[name])
            self.record(action)
            if action.kind not in (ActionKind.ADOPT, ActionKind.SHRINK, ActionKind.STALL):
                self.seated.add(name)

    def check_encoding(self, action):
        name, job, seats = action.job, self.jobs[action.job], self.seats.get(action.job, [])
        assert len(action.ranks) == len(action.old) == len(action.new) > 0
        assert list(action.ranks) == sorted(set(action.ranks))
        assert action.old == tuple(seats[r] if r < len(seats) else None for r in action.ranks), (
            "the action's old nodes are not the ones that the job had"
        )
        assert action.old_gpus == self.gpus.get(name, ())
        assert len(set(action.new_gpus)) == ((job.gpus or 0) if action.new[0] else 0)
        if not job.managed:
            assert action.cause in (Cause.REQUEST, Cause.ADMISSION) or (
                action.kind is ActionKind.STALL and not set(action.old) & self.rack_of.keys()
            ), "someone else's work was touched"
        wanted = set(action.new_gpus or range(self.topology.gpus_per_node))
        for node in filter(None, action.new):
            rivals = [other for other in self.holders(node) if other != name]
            assert not any(self.gpus_of(other) & wanted for other in rivals), "given twice"
            if action.kind not in (ActionKind.ADOPT, ActionKind.SHRINK):
                assert node not in self.failed | self.draining, "an unhealthy node was given out"

    def record(self, action):
        name = action.job
        seats, homes = self.seats.setdefault(name, []), self.homes.setdefault(name, [])
        for rank, node in zip(action.ranks, action.new, strict=True):
            if rank == len(seats):
                seats.append(None)
                homes.append(None)
            seats[rank] = node
            homes[rank] = self.rack_of[node] if node else homes[rank]
        self.gpus[name] = action.new_gpus
        if action.kind is ActionKind.SHRINK:
            ranks = self.ranks_after_shrink(action)
            del seats[ranks:], homes[ranks:]
        elif action.kind is ActionKind.ADOPT:
            del seats[self.adopted_ranks :], homes[self.adopted_ranks :]
            self.house_adopted(name)
        elif action.kind in (ActionKind.STOP, ActionKind.EVICT):
            del self.seats[name], self.homes[name], self.gpus[name]
            if action.kind is ActionKind.STOP or name not in self.submitted:
                self.forget(name)
        nodes = list(filter(None, seats))
        assert len(nodes) == len(set(nodes)), "two ranks are on one node"

    def forget(self, name):
        del self.jobs[name]
        self.submitted.discard(name)

    def house_adopted(self, name):
        """A rank that was adopted without a node belongs with most of its slice."""
        seats = self.seats[name]
        for ranks in cut(self.jobs[name], len(seats)):
            counts = Counter(self.rack_of[seats[rank]] for rank in ranks if seats[rank])
            main = max(self.racks, key=counts.__getitem__) if counts else None
            for rank in ranks:
                self.homes[name][rank] = self.rack_of.get(seats[rank], main)

    def slices_in(self, action):
        slices = cut(self.jobs[action.job], len(self.seats[action.job]))
        return [ranks for ranks in slices if set(ranks) & set(action.ranks)]

    def check_new_slices(self, action, job, others=(), skip=0):
        """Whole slices, each on one rack that the job may use and that has the room."""
        nodes = action.new[skip:]
        racks = [{self.rack_of[nodes[rank]] for rank in ranks} for ranks in cut(job, len(nodes))]
        assert all(len(rack) == 1 for rack in racks), "a slice is split"
        assert self.permits(job, [min(rack) for rack in racks], others), "outside its scope"
        rooms = self.rooms(self.least_spares, borrows(job))
        shared = self.held(False) | (self.held(True) if borrows(job) else set())
        taken = Counter(self.rack_of[node] for node in action.new if node not in shared)
        assert all(count <= rooms[rack] for rack, count in taken.items()), "on the reserve"
        is_new_work = action.kind is not ActionKind.MOVE
        if is_new_work and self.is_exact and not borrows(job):
            left = {rack: room - taken[rack] for rack, room in rooms.items()}
            found = min(rooms, self.rooms_uncleared or rooms, key=self.standby_slices)
            assert self.keeps_standby(found, left), "the standby was used"

    def check_start(self, action, job):
        assert job.name not in self.seats
        assert action.ranks == tuple(range(len(action.ranks)))
        assert len(action.ranks) in start_sizes(job), "not atomic"
        self.check_new_slices(action, job)

    def check_grow(self, action, job):
        ranks = len(self.seats[job.name])
        assert action.ranks == tuple(range(ranks, ranks + len(action.ranks))), "growth appends"
        assert action.ranks[-1] + 1 in start_sizes(job)
        topping_up = -ranks % job.slice_size
        top_racks = set(self.homes[job.name][ranks - ranks % job.slice_size :])
        assert {self.rack_of[node] for node in action.new[:topping_up]} <= top_racks
        self.check_new_slices(action, job, self.other_racks(job.name, ()), skip=topping_up)

    def check_adopt(self, action, job):
        assert action.ranks == tuple(range(len(action.ranks)))

    def check_swap(self, action, job):
        assert is_protected(job)
        (ranks,) = self.slices_in(action)
        homes = [self.homes[job.name][rank] for rank in action.ranks]
        assert [self.rack_of[node] for node in action.new] == homes, "a swap left the rack"
        if action.cause is Cause.FAILURE:
            assert list(action.ranks) == self.lost(job.name, ranks), "not just the lost ranks"
        elif action.cause is Cause.DRAIN:
            assert set(action.old) <= self.draining
        else:
            assert job.gpus, "only a task is repacked within its rack"

    def check_move(self, action, job):
        assert is_protected(job)
        (ranks,) = self.slices_in(action)
        assert action.ranks == tuple(ranks), "a move takes a whole slice"
        homes = {self.homes[job.name][rank] for rank in ranks}
        assert homes != {self.rack_of[action.new[0]]}, "a move stayed in its rack"
        self.check_new_slices(action, job, self.other_racks(job.name, ranks))
        if action.cause is Cause.FAILURE:
            assert self.lost(job.name, ranks), "a whole slice was moved"
            assert not self.can_swap(job.name, ranks), "moved where a swap would do"
            assert not self.can_swap_for_a_neighbour(job.name, ranks), "a neighbour could move"
            assert self.policy.move_slices or None in homes
            if job.nodes and (nearest := self.destinations(job.name, ranks)):
                best = min(self.span([*homes - {None}, rack]) for rack in nearest)
                assert self.span([*homes - {None}, self.rack_of[action.new[0]]]) <= best, "too far"

    def ranks_after_shrink(self, action):
        pairs = zip(action.ranks, action.new, strict=True)
        return min(rank for rank, node in pairs if node is None)

    def check_shrink(self, action, job):
        seats, kept = self.seats[job.name], self.ranks_after_shrink(action)
        middle = [rank for rank in action.ranks if rank < kept]
        assert action.ranks == (*middle, *range(kept, len(seats))), "the top ranks go"
        assert action.new[: len(middle)] == tuple(seats[kept : kept + len(middle)])
        assert not any(action.new[len(middle) :])
        if action.cause is Cause.REQUEST:
            assert (kept, middle) == (size_of(job), [])
            return
        assert kept >= job.min_nodes, "shrunk below min_nodes"
        assert kept % job.slice_size == 0
        assert len(middle) in (0, job.slice_size)
        if action.cause is Cause.FAILURE and is_protected(job):
            dropped = next(ranks for ranks in self.slices_in(action) if self.lost(job.name, ranks))
            # A short last slice goes whenever a full one does, so it is not mended before those.
            if len(dropped) < job.slice_size and self.lost(job.name, range(dropped[0])):
                return
            assert not self.can_swap(job.name, dropped), "shrunk where a swap would do"
            assert not self.destinations(job.name, dropped), "shrunk where a move would do"

    def check_stall(self, action, job):
        assert not borrows(job), "a borrower stalled"
        assert not any(action.new)
        assert all(action.old)
        assert list(action.ranks) == self.lost(job.name, action.ranks)

    def check_stop(self, action, job):
        assert action.ranks == tuple(range(len(self.seats[job.name])))
        assert not any(action.new)

    def check_evict(self, action, job):
        self.check_stop(action, job)
        if action.cause is Cause.TIMEOUT:
            assert self.policy.stall_timeout_s is not None
            assert self.lost(job.name)
        elif action.cause is not Cause.PREEMPTION:
            assert borrows(job), "a protected job was evicted"

    def check_in_the_way(self, action, later):
        assert borrows(self.jobs[action.job])
        takers = [other for other in later if other.cause is not Cause.RECLAIM and any(other.new)]
        assert takers, "a borrower was evicted for nobody"
        taken = Counter(self.rack_of[node] for node in takers[0].new if node)
        racks = {self.rack_of.get(node) for node in action.old} & taken.keys()
        assert racks, "a borrower in another rack was evicted"
        if self.policy.lend and not takers[0].new_gpus:
            assert any(len(self.idle(rack)) < taken[rack] for rack in racks), "idle nodes would do"

    def check_preemption(self, action, later):
        assert self.policy.preempt
        takers = [self.jobs[other.job] for other in later if other.kind in GAINS]
        priority = self.jobs[action.job].priority
        assert any(job.priority > priority and not borrows(job) for job in takers), "wasted"
