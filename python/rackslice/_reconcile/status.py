"""The workloads that the scheduler knows, as plain data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rackslice import ClaimKind, JobState, Scheduler
from rackslice._reconcile.work import Record, keys_by_job

_SLOW_S = 120


class Idle(NamedTuple):
    """A workload that does not run whole. `since` is on the scheduler's clock."""

    name: str
    state: str
    why: str
    since: float


def in_queue(scheduler: Scheduler, records: Mapping[str, Record]) -> dict[str, Idle]:
    """The workloads that are "waiting" or "stalled" in the scheduler, without their reasons."""
    keys = keys_by_job(records)
    states, found = {ClaimKind.QUEUED: "waiting", ClaimKind.STALLED: "stalled"}, {}
    for claim in scheduler.waiting():
        if claim.kind in states and (key := keys.get(claim.job)) and key not in found:
            found[key] = Idle(key, states[claim.kind], "", claim.since)
    return found


def unbound(records: Mapping[str, Record], now: float) -> dict[str, Idle]:
    """The workloads that were given nodes some minutes ago, and do not yet run on them all."""
    why = "its nodes are held, but not every rank has started; see its Events, and its owner's"
    times = {key: it.disrupted[1] for key, it in records.items() if it.jobs and it.disrupted}
    return {key: Idle(key, "binding", why, at) for key, at in times.items() if now > at + _SLOW_S}


def explained(scheduler: Scheduler, records: Mapping[str, Record]) -> dict[str, Idle]:
    """As `in_queue`, with their reasons. Each costs a dry run."""

    def why(key: str) -> str:
        known = (scheduler.job(name) for name in records[key].jobs if name in scheduler.jobs)
        first = next(it for it in known if not all(it.nodes or [None]))
        return str(scheduler.explain(first.job.name))

    return {key: it._replace(why=why(key)) for key, it in in_queue(scheduler, records).items()}


def workloads(scheduler: Scheduler, records: Mapping[str, Record]) -> list[dict[str, Any]]:
    """In order of arrival."""
    keys = keys_by_job(records)
    known = dict.fromkeys(keys[name] for name in scheduler.jobs if name in keys)
    return [_describe(scheduler, key, records[key]) for key in known]


def _describe(scheduler: Scheduler, key: str, record: Record) -> dict[str, Any]:
    statuses = [scheduler.job(name) for name in record.jobs if name in scheduler.jobs]
    job, nodes = statuses[0].job, [node for status in statuses for node in status.nodes]
    states = (status.state for status in statuses if status.state is not JobState.RUNNING)
    spares = (() if job.preemptible else scheduler.spares_of(it.job.name) for it in statuses)
    state = next(states, "binding" if record.disrupted else "running")
    return {
        "name": key,
        "protected": not job.preemptible,
        "priority": job.priority,
        "state": "failed" if record.failed else state,
        "gpus": job.gpus,
        "size": len(nodes) or sum(status.job.nodes or 1 for status in statuses),
        "nodes": nodes,
        "racks": list(dict.fromkeys(scheduler.node(node).rack for node in nodes if node)),
        "spares": list(dict.fromkeys(node for each in spares for node in each)),
    }
