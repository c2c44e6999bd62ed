"""What the administrator tells the adapter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rackslice._slurm.jobs import SlurmJob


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

    def serves(self, job: SlurmJob) -> bool:
        """Is the job in this adapter's pool, and not in another's?"""
        served = {*self.partitions, *self.borrower_partitions}
        return not self.partitions or not served.isdisjoint(job.partitions)

    def is_borrower(self, job: SlurmJob) -> bool:
        return job.qos in self.borrower_qos or any(
            partition in self.borrower_partitions for partition in job.partitions
        )

    def priority(self, job: SlurmJob) -> int:
        """Slurm's own priority is 0 for every held job, so it cannot be used."""
        by_partition = min(self.priorities.get(partition, 0) for partition in job.partitions)
        return self.priorities.get(job.qos, by_partition)
