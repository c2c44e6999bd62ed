"""One workload as the cluster shows it now: its owner, its quota, and its pods."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from rackslice._kube.client import Json
from rackslice._kube.kinds import pods
from rackslice._kube.kinds.kind import Owner, Part
from rackslice._kube.kueue.outside import Outsider
from rackslice._kube.kueue.workloads import KueueWorkload
from rackslice._kube.pods import Pod
from rackslice._kube.roles import Run, runs_of


@dataclass
class Workload:
    """It lasts for one step of a turn."""

    key: str
    owner: Owner | None
    quota: KueueWorkload | None
    """Its Kueue Workload, while that holds quota."""
    parked: KueueWorkload | None
    outsiders: list[Outsider]
    failed: str
    """What of it has failed for good, if anything."""
    all_pods: list[Pod]
    """Those of an earlier workload of the same name too."""

    @staticmethod
    def of(
        key: str,
        parts: Collection[Part],
        known: Collection[KueueWorkload | Outsider],
        all_pods: list[Pod],
    ) -> "Workload":
        owner = next((part.owner for part in parts if part.owner), None)
        claims = [each for each in known if isinstance(each, KueueWorkload)]
        claims = [it for it in claims if not owner or it.owner_uid in ("", owner.uid)]
        held = (each for each in claims if each.parked_until is None)
        # An elastic Job has two for a moment, while the larger replaces the smaller.
        quota = max(held, key=lambda each: (each.pending, each.size), default=None)
        parked = next((each for each in claims if each.parked_until is not None), None)
        outsiders = [each for each in known if isinstance(each, Outsider)]
        failed = ", ".join(sorted(part.failed for part in parts if part.failed))[:300]
        return Workload(key, owner, quota, parked, outsiders, failed, all_pods)

    @property
    def claim(self) -> KueueWorkload | None:
        """Its Kueue Workload, with quota or parked. This is not the scheduler's `Claim`."""
        return self.quota or self.parked

    @cached_property
    def is_plain_pods(self) -> bool:
        """Whether it is made of pods that nothing brings back into the same workload."""
        return self.key.split("/")[1] in pods.NAMES and not (self.claim and self.claim.has_owner)

    @property
    def is_fragile(self) -> bool:
        """Whether it is not known to replace one pod, and leave the others."""
        return not (self.owner or (self.claim and self.claim.has_owner))

    @property
    def is_resizable(self) -> bool:
        """Whether it is an elastic Job."""
        return bool(self.owner and self.owner.resizable)

    @property
    def uid(self) -> str | None:
        if self.claim:
            return self.claim.owner_uid
        return self.owner.uid if self.owner else None

    @property
    def reference(self) -> Json | None:
        """The object that its Events go to."""
        if self.owner:
            return self.owner.reference
        return (self.claim.owner_reference or self.claim.reference) if self.claim else None

    @cached_property
    def runs(self) -> list[Run]:
        return runs_of(self.owner, self.claim) if self.claim else []

    @cached_property
    def pods(self) -> list[Pod]:
        return self.pods_of(self.uid)

    def pods_of(self, uid: str | None) -> list[Pod]:
        return [pod for pod in self.all_pods if pod.identity.uid == uid]
