"""The reservation that keeps other jobs off the nodes of protected jobs, and off their spares.

A job is in it only from its pin until it runs, so nothing that runs depends on it. It is a lease:
if the adapter does not come back, Slurm ends it.
"""

from collections.abc import Callable, Iterable

from rackslice._formats.slurm.hostlist import compress_hostlist
from rackslice._reconcile.ledger import Ledger
from rackslice._slurm.commands import Command, SlurmRefusedError
from rackslice._slurm.jobs import Phase
from rackslice._slurm.steering import updates
from rackslice._slurm.survey import Survey

_LEASE_MINUTES = 10
# OVERLAP lets the site reserve the same nodes. FLEX lets a job outlast it, and use other nodes.
_FLAGS = "Flags=FLEX,OVERLAP,IGNORE_JOBS,NO_HOLD_JOBS_AFTER"


def create(execute: Callable[[Command], None], name: str, *settings: str) -> None:
    """Create a reservation in which anyone's job can be put."""
    command = ("scontrol", "create", "reservation", f"ReservationName={name}", *settings)
    try:
        execute((*command, "Accounts=-rackslice"))
    except SlurmRefusedError:
        # Where associations are enforced the account must exist, and this one is above all others.
        execute((*command, "Accounts=root"))


class Fence:
    def __init__(self, execute: Callable[[Command], None]) -> None:
        self._execute = execute
        self.stands = False
        """Whether a job can be put in it, as of the last `keep`."""

    def keep(self, survey: Survey, ledger: Ledger) -> None:
        """Make it cover what the scheduler has just decided, before any of that is carried out."""
        site, name = survey.site, survey.site.settings.fence
        found = site.reservations.by_name.get(name)
        self.stands = found is not None and site.now < found.end
        wanted = _nodes(survey, ledger, found.nodes if found else frozenset())
        # A job of the site's own reservation could not use a node that is in this one too.
        wanted.difference_update(
            *(it.nodes for it in site.reservations.within(60 * _LEASE_MINUTES))
        )
        members = [job for job in survey.jobs.values() if job.reservation == name]
        leaving = [
            job
            for job in members
            if job.phase is Phase.RUNNING
            or (job.phase is Phase.PENDING and job.held and job.id not in survey.managed)
        ]
        nodes = f"Nodes={compress_hostlist(sorted(wanted))}"
        is_fresh = found is not None and found.end - site.now > 30 * _LEASE_MINUTES
        if found and self.stands and wanted and not (is_fresh and wanted == found.nodes):
            changes = [nodes] * (wanted != found.nodes) + [f"EndTime=now+{_LEASE_MINUTES}minutes"]
            self._execute(("scontrol", "update", f"ReservationName={name}", *changes))
        for command in updates(leaving, ("Reservation=",)):
            self._execute(command)
        if found and not (self.stands and wanted) and len(leaving) == len(members):
            self.stands, found = False, None
            self._execute(("scontrol", "delete", f"ReservationName={name}"))
        if wanted and not found:
            create(
                self._execute, name, "StartTime=now", f"Duration={_LEASE_MINUTES}", nodes, _FLAGS
            )
            self.stands = True


def _nodes(survey: Survey, ledger: Ledger, fenced: frozenset[str]) -> set[str]:
    """Those of protected jobs and of jobs that are about to start, and each rack's reserve."""
    scheduler, nodes, protected = ledger.scheduler, set[str](), set[str]()
    for key, parts in survey.workloads().items():
        held, request = set(filter(None, ledger.nodes_of(key))), parts[0].request
        if not request.preemptible and not request.gpus:
            protected |= held
        elif parts[0].job.phase is Phase.PENDING:
            nodes |= held
    if not protected:
        return nodes
    reserves = scheduler.occupancy().reserve
    for rack, reserve in zip(scheduler.topology.racks.values(), reserves, strict=True):
        if not protected.isdisjoint(rack):
            others = [node for node in rack if node not in protected]
            nodes.update(_spares(others, int(reserve), survey, ledger, fenced))
    return nodes | protected


def _spares(
    others: list[str], reserve: int, survey: Survey, ledger: Ledger, fenced: frozenset[str]
) -> Iterable[str]:
    """A swap may take any of a rack's other nodes. Those out of order spend the reserve."""
    usable = [node for node in others if ledger.is_open(node)]

    def is_protected(node: str) -> bool:
        jobs = map(ledger.scheduler.job, ledger.scheduler.node(node).jobs)
        return not all(status.job.preemptible for status in jobs)

    usable.sort(key=lambda node: (is_protected(node), node not in fenced))
    return usable[: max(reserve - (len(others) - len(usable)), 0)]
