"""Training that outlives a change of its nodes, with PyTorch. docs/training.md is the manual."""

from typing import TYPE_CHECKING

from rackslice.training._worker import checkpoint_wanted, checkpointed

if TYPE_CHECKING:
    from rackslice.training._replica import Replica

__all__ = ["Replica", "checkpoint_wanted", "checkpointed"]


def __getattr__(name: str) -> object:
    # torch imports this package while it is itself half imported, to find the rendezvous backend.
    if name == "Replica":
        from rackslice.training._replica import Replica

        return Replica
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
