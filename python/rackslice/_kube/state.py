"""What the controller stores: the scheduler's snapshot, and what it cannot say of a workload."""

import json
import zlib
from dataclasses import dataclass, field

from rackslice import Scheduler, SnapshotError
from rackslice._kube.settings import SWAP_WINDOW_S

FORMAT_VERSION = 1


@dataclass
class Record:
    """One workload. Times are seconds since the epoch."""

    uid: str
    evicted: str | None = None
    """Why it must leave. It stays set until its pods are leaving and Kueue has been told."""
    disrupted: tuple[str, float] | None = None
    """The first action since every rank was last bound, and its time."""
    swaps: list[float] = field(default_factory=list)
    avoided_racks: list[str] = field(default_factory=list)
    """Racks on which kube-scheduler would not bind its pods."""
    checkpoint: str | None = None

    def recent_swaps(self, now: float) -> list[float]:
        return [time for time in self.swaps if now - time < SWAP_WINDOW_S]


@dataclass
class State:
    """One value, stored in one write, so that no crash can leave a node with two holders."""

    scheduler: Scheduler
    levels: tuple[str, ...]
    """The node labels that name the racks. Detected once: new labels must not rename them."""
    records: dict[str, Record] = field(default_factory=dict)
    quarantined: dict[str, float] = field(default_factory=dict)
    """Nodes that could not take a pod, and until when they are drained."""

    def encode(self) -> dict[str, bytes]:
        records = {
            key: {name: value for name, value in vars(record).items() if value or name == "uid"}
            for key, record in self.records.items()
        }
        controller = {
            "version": FORMAT_VERSION,
            "levels": self.levels,
            "records": records,
            "quarantined": self.quarantined,
        }
        return {
            "controller.json.zlib": zlib.compress(json.dumps(controller).encode(), 3),
            "scheduler.zlib": zlib.compress(self.scheduler.snapshot(), 3),
        }

    @staticmethod
    def decode(parts: dict[str, bytes]) -> "State":
        try:
            controller = json.loads(zlib.decompress(parts["controller.json.zlib"]))
            if (version := controller["version"]) > FORMAT_VERSION:
                raise SnapshotError(f"its format is {version}, from a newer rackslice")
            return State(
                Scheduler.restore(zlib.decompress(parts["scheduler.zlib"])),
                tuple(controller["levels"]),
                {key: Record(**record) for key, record in controller["records"].items()},
                controller["quarantined"],
            )
        except (zlib.error, ValueError, KeyError, TypeError, AttributeError) as error:
            raise SnapshotError(f"it is damaged: {error}") from error
