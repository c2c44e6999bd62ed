"""What the controller stores: the scheduler's snapshot, and what it cannot say of a workload."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field

from rackslice import Scheduler, SnapshotError
from rackslice._kube.client import Json
from rackslice._reconcile.work import SWAP_WINDOW_S, Record

FORMAT_VERSION = 2


@dataclass
class State:
    """One value, stored in one write, so that no crash can leave a node with two holders."""

    scheduler: Scheduler
    levels: tuple[str, ...]
    """The node labels that name the racks. Detected once: new labels must not rename them."""
    records: dict[str, Record] = field(default_factory=dict)
    quarantined: dict[str, float] = field(default_factory=dict)
    """Nodes that a state of format 1 had closed, and until when. Nothing adds to it."""
    layouts: Json = field(default_factory=dict)
    """What is kept of the layouts that training jobs have been told."""
    braked: frozenset[str] = frozenset()
    """The nodes whose failure the brake holds back. Only people read this."""

    def encode(self) -> dict[str, bytes]:
        blank = vars(Record(""))
        records = {
            key: {
                name: it for name, it in vars(record).items() if name == "uid" or it != blank[name]
            }
            for key, record in self.records.items()
        }
        controller = {
            "version": FORMAT_VERSION,
            "levels": self.levels,
            "records": records,
            "quarantined": self.quarantined,
            "layouts": self.layouts,
            "braked": sorted(self.braked),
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
            scheduler = Scheduler.restore(zlib.decompress(parts["scheduler.zlib"]))
            records = {
                key: _from_version_1(key, fields, scheduler) if version == 1 else Record(**fields)
                for key, fields in controller["records"].items()
            }
            levels, layouts = tuple(controller["levels"]), controller.get("layouts", {})
            braked = frozenset(controller.get("braked", ()))
            return State(scheduler, levels, records, controller["quarantined"], layouts, braked)
        except (zlib.error, ValueError, KeyError, TypeError, AttributeError) as error:
            raise SnapshotError(f"it is damaged: {error}") from error


def digest(annotation: str | None) -> str | None:
    """What is stored of a text whose length its author chooses."""
    return hashlib.sha256(annotation.encode()).hexdigest()[:16] if annotation else None


def _from_version_1(key: str, fields: Json, scheduler: Scheduler) -> Record:
    """There a workload was one job, and avoided whole racks after a refusal."""
    racks = fields.pop("avoided_racks", ())
    avoided = (node for rack in racks for node in scheduler.topology.racks.get(rack, ()))
    record = Record(**fields, jobs=[key] if key in scheduler.jobs else [])
    record.rejected = dict.fromkeys(avoided, max(record.swaps, default=0) + SWAP_WINDOW_S)
    record.checkpoint = digest(record.checkpoint)
    return record
