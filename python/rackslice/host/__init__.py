"""Parts for a host of a `Scheduler`. docs/embedding.md and docs/training.md show them at work."""

from rackslice.host._health import Health, HealthFilter
from rackslice.host._layouts import Layouts
from rackslice.host._ordering import ActionQueue

__all__ = ["ActionQueue", "Health", "HealthFilter", "Layouts"]
