"""The limits of Slurm's associations and QOS, as `scontrol show assoc_mgr` prints them.

Slurm checks most of them only once it has found nodes for a job. By then the adapter would have
evicted borrowers for it, so it checks them first. In doubt it leaves the answer to Slurm.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from rackslice._slurm.commands import fields_in, records
from rackslice._slurm.jobs import SlurmJob

JOBS = "jobs"
MINUTES = "minutes"
# For each limit: what it counts unless it lists resources, and its kind. A QOS's limit takes the
# place of an association's of the same kind.
_LIMITS = {
    "GrpJobs": (JOBS, "GrpJobs"),
    "GrpTRES": ("", "GrpTRES"),
    "GrpWall": (MINUTES, "GrpWall"),
    "GrpTRESMins": ("", "GrpTRESMins"),
    "GrpTRESRunMins": ("", "GrpTRESRunMins"),
    "MaxJobs": (JOBS, "MaxJobs"),
    "MaxJobsPU": (JOBS, "MaxJobs"),
    "MaxJobsPA": (JOBS, "MaxJobsPA"),
    "MaxTRESPU": ("", "MaxTRESPU"),
    "MaxTRESPA": ("", "MaxTRESPA"),
    "MaxTRESRunMinsPU": ("", "MaxTRESRunMinsPU"),
    "MaxTRESRunMinsPA": ("", "MaxTRESRunMinsPA"),
    "MaxTRESPJ": ("", "MaxTRESPJ"),
    "MaxWallPJ": (MINUTES, "MaxWallPJ"),
}
_VALUE = re.compile(r"(?:([^,=]+)=)?(?<![^,=])([0-9]+)(?:\(([0-9.]+)\))?(?=,|$)")
_MEMBER = re.compile(r"(\S+)=\{([^}]*)\}")


class Limit(NamedTuple):
    owner: str
    """In words, such as "the QOS low". With `name` and `resource` it tells limits apart."""
    name: str
    resource: str
    most: float
    used: float = 0
    """What Slurm last said."""

    def __str__(self) -> str:
        resource = "" if self.resource in (JOBS, MINUTES) else f"{self.resource}="
        return f"{self.name}={resource}{self.most:.0f} of {self.owner}"


class Limits:
    """The accounts' tree, and the limits that bear on each job."""

    def __init__(self, text: str, *, are_enforced: bool) -> None:
        self._are_enforced = are_enforced
        associations = records(text, "ClusterName")
        self._users = {it.get("ID", ""): it for it in associations if it.get("UserName")}
        self._accounts = {
            it.get("Account", ""): it for it in associations if not it.get("UserName")
        }
        self._qos = {
            match[1]: match[2] for match in re.finditer(r"(?m)^QOS=(\S+)\([0-9]+\)(.*)$", text)
        }
        self._known: dict[tuple[str, ...], dict[Limit, bool]] = {}

    def lineage(self, account: str) -> list[str]:
        """The account, and those above it."""
        found: list[str] = []
        while account and account not in found:
            found.append(account)
            account = self._accounts.get(account, {}).get("ParentAccount", "").partition("(")[0]
        return found

    def of(self, job: SlurmJob, qos_names: Collection[str]) -> Mapping[Limit, bool]:
        """Those that the job counts toward, and whether each binds it. The first QOS prevails."""
        key = job.association, job.account, str(job.user_id), *qos_names
        if self._are_enforced and key not in self._known:
            found: dict[Limit, bool] = {}
            replaced: set[tuple[str, str]] = set()
            for name in dict.fromkeys(qos_names):
                limits = list(self._of_qos(name, job))
                found |= {limit: _kind(limit) not in replaced for limit in limits}
                replaced.update(map(_kind, limits))
            found |= {limit: _kind(limit) not in replaced for limit in self._of_association(job)}
            self._known[key] = found
        return self._known.get(key, {})

    def _of_qos(self, name: str, job: SlurmJob) -> Iterator[Limit]:
        own, _, members = self._qos.get(name, "").partition("Account Limits=")
        accounts, _, users = members.partition("User Limits=")
        yield from _limits_in(fields_in(own), f"the QOS {name}")
        for account, text in _MEMBER.findall(accounts):
            if account == job.account:
                yield from _limits_in(fields_in(text), f"the QOS {name} for account {account}")
        for user, text in _MEMBER.findall(users):
            if user.endswith(f"({job.user_id})") or user == str(job.user_id):
                yield from _limits_in(fields_in(text), f"the QOS {name} for user {user}")

    def _of_association(self, job: SlurmJob) -> Iterator[Limit]:
        if own := self._users.get(job.association):
            where = " ".join(filter(None, (job.account, own.get("Partition"))))
            yield from _limits_in(own, f"user {own['UserName']} in {where}")
        for account in self.lineage(job.account):
            # Its other limits are defaults, which the user's association has inherited.
            limits = _limits_in(self._accounts.get(account, {}), f"the account {account}")
            yield from (limit for limit in limits if limit.name.startswith("Grp"))


def _kind(limit: Limit) -> tuple[str, str]:
    return _LIMITS[limit.name][1], limit.resource


def _limits_in(fields: Mapping[str, str], owner: str) -> Iterator[Limit]:
    """A value is like "cpu=N(3),node=4(1)": the limit or N for none, and then what is used."""
    for name, (counts, _) in _LIMITS.items():
        for resource, most, used in _VALUE.findall(fields.get(name, "")):
            yield Limit(owner, name, resource or counts, float(most), float(used or 0))
