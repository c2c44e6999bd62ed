"""The workloads that the scheduler knows, as plain data."""

from collections.abc import Mapping
from typing import Any

from rackslice import JobState, Scheduler
from rackslice._reconcile.work import Record


def workloads(scheduler: Scheduler, records: Mapping[str, Record]) -> list[dict[str, Any]]:
    """In order of arrival."""
    keys = {record.jobs[0]: key for key, record in records.items() if record.jobs}
    known = [keys[name] for name in scheduler.jobs if name in keys]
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
