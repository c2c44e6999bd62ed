"""Who may use a partition, and for what. By default Slurm queues a job that may not, for ever."""

import grp
import os
import pwd
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from rackslice._slurm.commands import records
from rackslice._slurm.jobs import SlurmJob, seconds_in


@dataclass(frozen=True)
class Partition:
    """A partition's settings, under the names that `scontrol show partition` prints."""

    fields: Mapping[str, str]
    _admits: dict[tuple[int | None, int | None], bool] = field(default_factory=dict)

    @property
    def tier(self) -> int:
        return self._number("PriorityTier") or 0

    @property
    def qos(self) -> str:
        return self.fields.get("QoS", "")

    def why_not(
        self,
        job: SlurmJob,
        nodes: int,
        accounts: Collection[str],
        qos_flags: Collection[str] | None,
    ) -> str | None:
        """`accounts` are the job's and those above it. With unknown flags, it may be exempt."""
        name = f"partition {self.fields['PartitionName']}"
        if (state := self.fields.get("State", "UP")) not in ("UP", "DRAIN"):
            return f"{name} is {state.lower()}"
        if not self._admits_groups(job):
            return f"{name} allows none of its owner's groups"
        if job.account and not self._allows("Accounts", accounts):
            return f"{name} does not allow the account {job.account}"
        if job.qos and not self._allows("Qos", [job.qos]):
            return f"{name} does not allow the QOS {job.qos}"
        longest_s = seconds_in(self.fields.get("MaxTime", ""))
        exceeds = {
            ("MaxNodes", "PartitionMaxNodes"): nodes > (self._number("MaxNodes") or nodes),
            ("MinNodes", "PartitionMinNodes"): nodes < (self._number("MinNodes") or 0),
            ("MaxTime", "PartitionTimeLimit"): longest_s and (job.time_limit_s or 0) > longest_s,
        }
        for (limit, exemption), is_over in exceeds.items():
            if is_over and qos_flags is not None and exemption not in qos_flags:
                return f"{name} has {limit}={self.fields[limit]}"
        return None

    def _number(self, key: str) -> int | None:
        text = self.fields.get(key, "")
        return int(text) if text.isdecimal() else None

    def _allows(self, kind: str, names: Collection[str]) -> bool:
        allowed = self.fields.get(f"Allow{kind}") or "ALL"
        if allowed != "ALL":
            return not set(allowed.split(",")).isdisjoint(names)
        return set(self.fields.get(f"Deny{kind}", "").split(",")).isdisjoint(names)

    def _admits_groups(self, job: SlurmJob) -> bool:
        if self.fields.get("AllowGroups", "ALL") == "ALL" or not job.user_id:
            return True
        owner = job.user_id, job.group_id
        if owner not in self._admits:
            groups = groups_of(job.user_id, job.group_id)
            self._admits[owner] = groups is None or self._allows("Groups", groups)
        return self._admits[owner]


def parse_partitions(text: str) -> dict[str, Partition]:
    return {it["PartitionName"]: Partition(it) for it in records(text, "PartitionName")}


def groups_of(user_id: int, group_id: int | None) -> set[str] | None:
    """None if this host does not know them all, which leaves the answer to Slurm."""
    try:
        user = pwd.getpwuid(user_id)
        numbers = {*os.getgrouplist(user.pw_name, user.pw_gid), group_id or user.pw_gid}
        return {grp.getgrgid(number).gr_name for number in numbers}
    except KeyError:
        return None
