"""The fleet as plain lists and sets, and the placement rules by brute force."""

from collections import Counter
from copy import copy
from itertools import combinations_with_replacement

# At the default risk no rack of up to 16 nodes pools more spares than this.
MOST_POOLED_SPARES = 2


def borrows(job):
    return job.preemptible and job.managed


def is_protected(job):
    return job.managed and not job.preemptible


def size_of(job):
    return job.nodes or 1


def cut(job, ranks):
    """The ranks of each slice."""
    step = job.slice_size
    return [range(first, min(first + step, ranks)) for first in range(0, ranks, step)]


def start_sizes(job):
    """The sizes at which a job may start, best first."""
    whole = range(job.slice_size, size_of(job), job.slice_size)
    return [size_of(job), *(n for n in reversed(whole) if n >= (job.min_nodes or size_of(job)))]


class Model:
    """Who holds what. Nothing here is indexed: every answer is worked out afresh."""

    def __init__(self, topology, policy):
        self.policy = policy
        self.failed, self.draining = set(), set()
        self.jobs = {}
        self.submitted = set()
        self.seats, self.gpus = {}, {}
        # For each rank, the rack that it is in or waits in.
        self.homes = {}
        # Nodes that have just changed rack: nobody must wait for their jobs to leave them.
        self.recabled = set()
        # The jobs that the present decision has given nodes. It moves none of them for another.
        self.seated = set()
        self.set_topology(topology)

    def set_topology(self, topology):
        self.topology = topology
        self.racks = dict(topology.racks)
        self.sizes = dict(zip(self.racks, topology.rack_sizes, strict=True))
        self.rack_of = {node: rack for rack, nodes in self.racks.items() for node in nodes}

    def copy(self):
        """The same fleet, with jobs that can be changed apart."""
        other = copy(self)
        other.jobs, other.gpus = dict(self.jobs), dict(self.gpus)
        other.seats = {name: list(seats) for name, seats in self.seats.items()}
        other.homes = {name: list(homes) for name, homes in self.homes.items()}
        return other

    def domain(self, rack, level):
        return tuple(rack.split("/")[: self.topology.levels.index(level) + 1])

    def span(self, racks):
        levels = self.topology.levels[:-1]
        return [len({self.domain(rack, level) for rack in racks}) for level in levels]

    def is_lost(self, name, rank):
        node = self.seats[name][rank]
        if node not in self.rack_of:
            return True
        has_strayed = self.rack_of[node] != self.homes[name][rank]
        return self.jobs[name].managed and (node in self.failed or has_strayed)

    def lost(self, name, ranks=None):
        ranks = range(len(self.seats[name])) if ranks is None else ranks
        return [rank for rank in ranks if self.is_lost(name, rank)]

    def held(self, borrowed):
        return {
            node
            for name, seats in self.seats.items()
            if borrows(self.jobs[name]) == borrowed
            for rank, node in enumerate(seats)
            if not self.is_lost(name, rank)
        }

    def gpus_of(self, name):
        return set(self.gpus[name] or range(self.topology.gpus_per_node))

    def holders(self, node):
        return [name for name, seats in self.seats.items() if node in seats]

    def healthy(self, rack):
        return set(self.racks[rack]) - self.failed - self.draining

    def available(self, rack):
        """What protected work could take, evicting if need be."""
        return self.healthy(rack) - self.held(borrowed=False)

    def idle(self, rack):
        return self.available(rack) - self.held(borrowed=True) - self.recabled

    def claims(self):
        """By rack, the ranks that wait for a whole node there and so keep their room."""
        jobs = [job for job in map(self.jobs.get, self.seats) if is_protected(job) and job.nodes]
        return Counter(self.homes[job.name][rank] for job in jobs for rank in self.lost(job.name))

    def rooms(self, spares, for_borrower=False):
        """By rack, how many more nodes may be placed."""
        protected, borrowed, claims = self.held(False), self.held(True), self.claims()
        rooms = {}
        for rack, nodes in self.racks.items():
            free = self.healthy(rack) - protected
            allowed = self.sizes[rack] - spares - len(protected & set(nodes)) - claims[rack]
            if not for_borrower:
                room = min(allowed, len(free) - claims[rack])
            elif self.policy.lend:
                room = len(free - borrowed)
            else:
                room = min(allowed - len((borrowed - protected) & set(nodes)), len(free - borrowed))
            rooms[rack] = max(0, room)
        return rooms

    @property
    def least_spares(self):
        return 0 if self.policy.spares == "pooled" else self.policy.spares

    @property
    def most_spares(self):
        return MOST_POOLED_SPARES if self.policy.spares == "pooled" else self.policy.spares

    @property
    def is_exact(self):
        """Whether the policy's numbers are given, and not sized from risk."""
        return self.policy.spares != "pooled" and self.policy.standby != "auto"

    def standby_slices(self, rooms):
        size = min(self.policy.standby_slice_size, max(self.sizes.values()) - self.policy.spares)
        return sum(room >= max(size, 1) for room in rooms.values())

    def keeps_standby(self, before, after):
        wanted = min(self.policy.standby, self.standby_slices(before))
        return self.standby_slices(after) >= wanted

    def permits(self, job, racks, others=()):
        """Whether new slices may go on `racks`, given the racks of the job's other slices."""
        if job.racks is not None and not set(racks) <= set(job.racks):
            return False
        if job.spread and (len(set(racks)) < len(racks) or set(racks) & set(others)):
            return False
        if job.within is None:
            return True
        domains = {self.domain(rack, job.within) for rack in racks}
        return len(domains) <= 1 and (
            not others or domains <= {self.domain(rack, job.within) for rack in others}
        )

    def placements(self, job, ranks, rooms, others=(), standby=False):
        """Every way to give `ranks` new ranks their racks, one rack for each slice."""
        sizes = [len(ranks) for ranks in cut(job, ranks)]
        roomy = [rack for rack in rooms if rooms[rack] >= sizes[0]]
        for first in combinations_with_replacement(roomy, len(sizes) - 1):
            for last in rooms:
                left = dict(rooms)
                for rack, size in zip((*first, last), sizes, strict=True):
                    left[rack] -= size
                if (
                    min(left.values()) >= 0
                    and self.permits(job, (*first, last), others)
                    and (not standby or self.keeps_standby(rooms, left))
                ):
                    yield (*first, last)

    def shares_a_node(self, job, racks):
        """Whether a task fits beside other tasks, and so needs no node of its own."""
        if job.gpus is None:
            return False
        for node in set().union(*map(self.healthy, racks)):
            rivals = [n for n in self.holders(node) if borrows(job) or not borrows(self.jobs[n])]
            free = self.topology.gpus_per_node - sum(len(self.gpus_of(name)) for name in rivals)
            if rivals and free >= job.gpus:
                return True
        return False

    def other_racks(self, name, ranks):
        return {home for rank, home in enumerate(self.homes[name]) if rank not in ranks} - {None}

    def can_swap(self, name, ranks):
        wanted = Counter(self.homes[name][rank] for rank in self.lost(name, ranks))
        return all(
            rack and len(self.available(rack) - self.recabled) >= count
            for rack, count in wanted.items()
        )

    def can_swap_for_a_neighbour(self, name, ranks):
        """Whether one smaller movable job of one slice could leave, and so free enough nodes."""
        homes = [self.homes[name][rank] for rank in self.lost(name, ranks)]
        if len(set(homes)) > 1 or None in homes:
            return False
        missing = len(homes) - len(self.available(homes[0]) - self.recabled)
        for other, seats in self.seats.items():
            job = self.jobs[other]
            if (
                other not in (name, *self.seated)
                and (job.movable and is_protected(job) and job.nodes)
                and missing <= len(seats) <= min(job.slice_size, len(ranks) - 1)
                and set(seats) <= self.healthy(homes[0]) - self.recabled
                and self.destinations(other, range(len(seats)))
            ):
                return True
        return False

    def destinations(self, name, ranks):
        """The other racks that are sure to have room for a slice."""
        job, homes = self.jobs[name], {self.homes[name][rank] for rank in ranks}
        others = self.other_racks(name, ranks)
        if not self.policy.move_slices or len(homes) > 1 or not self.permits_its_racks(name):
            return []
        rooms = self.rooms(self.most_spares)
        for node in self.recabled:
            rooms[self.rack_of[node]] -= 1
        return [
            rack
            for rack in rooms
            if rack not in homes and rooms[rack] >= len(ranks) and self.permits(job, [rack], others)
        ]

    def permits_its_racks(self, name):
        """An adopted job may already span domains, and then `within` has no one meaning."""
        within = self.jobs[name].within
        racks = self.other_racks(name, ())
        return within is None or len({self.domain(rack, within) for rack in racks}) <= 1
