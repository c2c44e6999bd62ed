"""Whether Slurm would start a job now, if it had the nodes: partitions, limits and throttles."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rackslice._slurm.commands import DATABASE_TIMEOUT_S, SlurmError, records, run
from rackslice._slurm.jobs import SlurmJob
from rackslice._slurm.limits import JOBS, MINUTES, Limit, Limits
from rackslice._slurm.partitions import Partition, parse_partitions

_LICENSE = re.compile(r"([^:,;=]+)(?:[:=]([0-9]+))?")


@dataclass(frozen=True)
class Rules:
    """What the administrator has set. With no arguments, it forbids nothing."""

    partitions: Mapping[str, Partition] = field(default_factory=dict)
    limits: Limits = field(default_factory=lambda: Limits("", are_enforced=False))
    licenses: Mapping[str, int] = field(default_factory=dict)
    qos_flags: Mapping[str, frozenset[str]] | None = field(default_factory=dict)
    """None if the database did not answer."""

    def tier(self, job: SlurmJob) -> int:
        known = (self.partitions[name] for name in job.partitions if name in self.partitions)
        return max((partition.tier for partition in known), default=0)


class Allowance:
    """One turn's sums. Charge what runs, and then each waiting job that may start, in order."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._used = defaultdict[Limit, float](float)
        self._nodes = defaultdict[Limit, set[str]](set)

    def charge(self, job: SlurmJob, needs: Mapping[str, float]) -> None:
        for limit, _ in self._limits(job, job.partitions[0]):
            if limit.resource == "node" and job.nodes:
                # A node counts once, however many jobs share it.
                self._nodes[limit].update(job.nodes)
            else:
                self._used[limit] += _need(limit, job, needs)

    def why_not(self, job: SlurmJob, needs: Mapping[str, float]) -> str | None:
        """A job of several partitions needs only one to take it."""
        reasons = [self._why_not_in(name, job, needs) for name in job.partitions]
        return reasons[0] if all(reasons) else None

    def _why_not_in(self, name: str, job: SlurmJob, needs: Mapping[str, float]) -> str | None:
        rules = self._rules
        if partition := rules.partitions.get(name):
            accounts, nodes = rules.limits.lineage(job.account), max(int(needs["node"]), 1)
            if why := partition.why_not(job, nodes, accounts, self._flags(job)):
                return why
        for limit, binds in self._limits(job, name):
            if binds and self._is_over(limit, job, needs):
                return f"it would exceed {limit}"
        return None

    def _is_over(self, limit: Limit, job: SlurmJob, needs: Mapping[str, float]) -> bool:
        need = _need(limit, job, needs)
        if limit.name.endswith("PJ"):
            return need > limit.most
        if "RunMins" in limit.name:
            return bool(need) and limit.used + need * (job.time_limit_s or 0) / 60 > limit.most
        if limit.name in ("GrpTRESMins", "GrpWall"):
            return bool(need) and limit.used >= limit.most
        return bool(need) and self._used[limit] + len(self._nodes[limit]) + need > limit.most

    def _flags(self, job: SlurmJob) -> frozenset[str] | None:
        flags = self._rules.qos_flags
        return None if flags is None else flags.get(job.qos, frozenset())

    def _limits(self, job: SlurmJob, partition_name: str) -> Iterator[tuple[Limit, bool]]:
        rules = self._rules
        partition = rules.partitions.get(partition_name)
        names = [partition.qos if partition else "", job.qos]
        flags = self._flags(job)
        if flags is None or "OverPartQOS" in flags:
            names.reverse()
        yield from rules.limits.of(job, names).items()
        if job.throttle:
            yield Limit(f"the array {job.array}", "ArrayTaskThrottle", JOBS, job.throttle), True
        for name in _licenses(job).keys() & rules.licenses.keys():
            yield Limit("the cluster", "Licenses", name, rules.licenses[name]), True


def read_rules() -> Rules:
    def show(*what: str) -> str:
        return run(("scontrol", "--all", "--oneliner", "show", *what))

    config = dict(re.findall(r"(?m)^(AccountingStorage\w+) *= *(\S*)", show("config")))
    has_database = "slurmdbd" in config.get("AccountingStorageType", "")
    enforced = config.get("AccountingStorageEnforce", "").split(",")
    return Rules(
        partitions=parse_partitions(show("partition")),
        limits=Limits(
            show("assoc_mgr", "flags=assoc,qos") if has_database else "",
            are_enforced="limits" in enforced,
        ),
        licenses={
            fields["LicenseName"]: int(fields["Total"])
            for fields in records(show("licenses"), "LicenseName")
            if fields.get("Total", "").isdecimal()
        },
        qos_flags=_read_qos_flags() if has_database else {},
    )


def _read_qos_flags() -> dict[str, frozenset[str]] | None:
    command = ("sacctmgr", "--noheader", "--parsable2", "show", "qos", "format=name,flags")
    try:
        rows = (line.partition("|") for line in run(command, b"", DATABASE_TIMEOUT_S).splitlines())
    except SlurmError:
        return None
    return {name: frozenset(flags.split(",")) for name, _, flags in rows}


def _licenses(job: SlurmJob) -> Counter[str]:
    """Of a choice between licences, none is counted."""
    found = Counter[str]()
    for name, count in _LICENSE.findall("" if "|" in job.licenses else job.licenses):
        found[name] += int(count or 1)
    return found


def _need(limit: Limit, job: SlurmJob, needs: Mapping[str, float]) -> float:
    if limit.name == "Licenses":
        return _licenses(job)[limit.resource]
    if limit.resource == MINUTES:
        return (job.time_limit_s or 1) / 60
    return 1 if limit.resource == JOBS else needs.get(limit.resource, 0)
