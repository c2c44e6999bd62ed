"""Keeping three sizes of an elastic Job together: its nodes, its parallelism and its quota."""

from rackslice._kube.kueue.workloads import Ticket
from rackslice._kube.ledger import Ledger
from rackslice._kube.owners import Owner
from rackslice._kube.survey import Survey


def follow_size(
    ledger: Ledger, owner: Owner, ticket: Ticket, found: Survey, asked_for_s: float
) -> None:
    """Tell the scheduler how large the Job may be. It has waited `asked_for_s` for more quota."""
    scheduler = ledger.scheduler
    status = scheduler.job(owner.key)
    assert status.job.nodes is not None
    if owner.size > ticket.size:
        # Growth takes nodes first and asks for quota second, so it may not keep them for long.
        if asked_for_s < ledger.settings.quota_timeout_s and not _must_withdraw(ticket, found):
            return
        limit = ticket.size
    elif len(found.settled) < len(status.nodes):
        limit = min(owner.wanted, status.job.nodes)
    else:
        limit = owner.wanted
    if limit == status.job.nodes:
        return
    decision = scheduler.resize(owner.key, limit)
    if decision:
        ledger.apply(decision.actions)
    else:
        ledger.tell(owner.key, "CannotGrow", f"waiting to grow to {limit}: {decision.refusal}")


def parallelism_for(owner: Owner, ticket: Ticket, found: Survey, held: int) -> int:
    """The size that the Job should have, given that it holds `held` nodes."""
    queued_for_more = owner.size > ticket.size and held >= ticket.size
    if queued_for_more and not _must_withdraw(ticket, found):
        return max(owner.size, held)
    return held


def _must_withdraw(ticket: Ticket, found: Survey) -> bool:
    """While a Job waits for more quota, Kueue ungates none of its pods, not even a swap's."""
    return any(rank < ticket.size for rank in found.held_back)
