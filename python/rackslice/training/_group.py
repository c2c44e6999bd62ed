"""One forming of a job's process group, as one node sees it."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Group:
    generation: int
    attempt: int
    node_rank: int
    nodes: int
    slice_size: int
    rack: str
    store_host: str
    store_port: int

    def export_slice(self) -> None:
        """Put what torchrun does not know of into this process's environment."""
        os.environ.update(
            RACKSLICE_GENERATION=str(self.generation),
            RACKSLICE_SLICE=str(self.node_rank // self.slice_size),
            RACKSLICE_SLICE_SIZE=str(self.slice_size),
            RACKSLICE_RACK=self.rack,
        )
