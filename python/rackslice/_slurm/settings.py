"""What the administrator tells the adapter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rackslice._slurm.jobs import SlurmJob

OWN_RESERVATIONS = "rackslice-"
"""The names of the reservations of every pool's adapter begin so."""


@dataclass(frozen=True)
class Settings:
    """The options of `rackslice slurm run` that concern Slurm."""

    partitions: tuple[str, ...] = ()
    """The pool is their nodes. None given means every partition."""
    borrower_partitions: tuple[str, ...] = ()
    borrower_qos: tuple[str, ...] = ()
    priorities: Mapping[str, int] = field(default_factory=dict)
    """By the name of a QOS or a partition."""
    rack_size: int | None = None
    keep_first: bool = False
    start_timeout_s: float = 300.0

    @property
    def fence(self) -> str:
        """The name of the reservation that keeps other jobs off the nodes of the pool's jobs."""
        return OWN_RESERVATIONS + "nodes" + self._suffix

    @property
    def gate(self) -> str:
        """The name of the reservation in which the pool's jobs wait."""
        return OWN_RESERVATIONS + "queue" + self._suffix

    @property
    def _suffix(self) -> str:
        return f"-{min(self.partitions)}" if self.partitions else ""

    def serves(self, job: SlurmJob) -> bool:
        """Is the job in this adapter's pool, and not in another's?"""
        served = {*self.partitions, *self.borrower_partitions}
        return not self.partitions or not served.isdisjoint(job.partitions)

    def is_borrower(self, job: SlurmJob) -> bool:
        return job.qos in self.borrower_qos or any(
            partition in self.borrower_partitions for partition in job.partitions
        )

    def priority(self, job: SlurmJob) -> int:
        """It counts before Slurm's own, and only it lets one job preempt another."""
        by_partition = min(self.priorities.get(partition, 0) for partition in job.partitions)
        return self.priorities.get(job.qos, by_partition)
