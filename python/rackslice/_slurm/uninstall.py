"""Leaving Slurm as it was: jobs go back to it, and the adapter's reservations go."""

import time

from rackslice import Policy
from rackslice._formats.text.source import counted
from rackslice._service.journal import Journal
from rackslice._slurm import commands
from rackslice._slurm.commands import Command, SlurmError, SlurmRefusedError
from rackslice._slurm.gate import Change, carry_out, to_let_go
from rackslice._slurm.jobs import Phase, SlurmJob, read_jobs
from rackslice._slurm.notes import lists_ranks, parse_note
from rackslice._slurm.pool import read_pool
from rackslice._slurm.reporter import Reporter
from rackslice._slurm.reservations import Reservations, read_reservations
from rackslice._slurm.settings import Settings
from rackslice._slurm.survey import Site, is_held_for_us


def hand_back(settings: Settings, journal: Journal, *, dry_run: bool) -> None:
    """It can be repeated. Slurm lets no running job's pin be changed, so those keep theirs."""
    reporter, now = Reporter(journal, None, None, dry_run=dry_run), time.time()

    def execute(command: Command) -> None:
        reporter.command(command)
        if not dry_run:
            commands.run(command)

    jobs, reservations = read_jobs(), Reservations(read_reservations(), now)
    site = Site(read_pool(settings), settings, Policy(), reservations, now)
    batches: dict[Change, list[SlurmJob]] = {}
    for job in jobs.values():
        batches.setdefault(_to_leave(job, site), []).append(job)
    failures = [
        f"job {key}: {error}"
        for change, batch in batches.items()
        for key, error in carry_out(change, batch, execute)
    ]
    for name in (settings.gate, settings.fence):
        try:
            if name in reservations.by_name:
                execute(("scontrol", "delete", f"ReservationName={name}"))
        except SlurmRefusedError as error:
            failures.append(str(error))
    if failures:
        raise SlurmError(f"{failures[0]}; stop the adapter, and run this again")
    running = [
        job.id
        for job in jobs.values()
        if job.phase is not Phase.PENDING and site.is_ours(job) and lists_ranks(job.admin_comment)
    ]
    message = "nothing of rackslice is left in the pool"
    if running:
        message = (
            f"{counted(len(running), 'running job')} will stay pinned to the same nodes: "
            "run this again if one is requeued"
        )
    journal.write("uninstalled", message, running=running)


def _to_leave(job: SlurmJob, site: Site) -> Change:
    is_inside = job.reservation in (site.settings.gate, site.settings.fence)
    if job.phase is not Phase.PENDING:
        return Change(("Reservation=",) if is_inside else ())
    if not (is_inside or (site.is_ours(job) and parse_note(job.admin_comment))):
        return Change()
    return Change(to_let_go(job, site, ""), "release" if is_held_for_us(job, site) else "")
