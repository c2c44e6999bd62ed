"""Carrying layouts and reports between a reconciler and the relays of its workloads."""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from rackslice._reconcile.training import Training
from rackslice._service.frames import INQUIRY_S, Kind
from rackslice._service.switchboard import Caller, Switchboard


@dataclass
class _Audience:
    """The relays of one workload."""

    sent: dict[Caller, bytes] = field(default_factory=dict)
    """The layout that each has, if any. Those of one job share the object."""
    inquired_at: float = float("-inf")


class Courier:
    """In each turn: `collect`, decide, `prepare`, store the state, `deliver`.

    `addresses(key)` says, by node, where the launchers of a workload's present ranks listen.
    """

    def __init__(
        self,
        switchboard: Switchboard,
        training: Training,
        addresses: Callable[[str], Mapping[str, str]],
    ) -> None:
        self._switchboard = switchboard
        self._training = training
        self._addresses = addresses
        self._audiences: dict[str, _Audience] = defaultdict(_Audience)
        self._stale: set[str] = set()
        self._prepared: dict[Caller, bytes] = {}

    def collect(self, now: float) -> None:
        news = self._switchboard.take()
        for caller, is_connected in news.connected.items():
            audience = self._audiences[caller.workload]
            self._prepared.pop(caller, None)
            if is_connected:
                audience.sent[caller] = b""
                self._stale.add(caller.workload)
                continue
            audience.sent.pop(caller, None)
            if not audience.sent:
                del self._audiences[caller.workload]
                self._training.forget(caller.workload)
        for caller, data in news.reports.items():
            if caller.workload not in self._audiences or not self._training.report(*caller, data):
                continue
            audience = self._audiences[caller.workload]
            if now > audience.inquired_at + INQUIRY_S / 2:
                audience.inquired_at = now
                self._switchboard.send(audience.sent, Kind.INQUIRY)

    def prepare(self, changed: Iterable[str]) -> None:
        """`changed` are the workloads whose ranks or addresses may have changed."""
        training = self._training
        self._stale.update(changed, training.take_stale())
        while self._stale:
            if (key := self._stale.pop()) not in self._audiences:
                continue
            training.see_addresses(key, self._addresses(key))
            layouts: dict[str, bytes] = {}
            for caller in self._audiences[key].sent:
                if job := training.job_of(key, caller.uid, caller.rank):
                    if job not in layouts:
                        layouts[job] = zlib.compress(json.dumps(training.layout(job)).encode())
                    self._prepared[caller] = layouts[job]

    def deliver(self) -> None:
        """Only once the state is stored, or a successor could repeat a generation."""
        callers = defaultdict(list)
        for caller, layout in self._prepared.items():
            sent = self._audiences[caller.workload].sent
            if sent[caller] != layout:
                sent[caller] = layout
                callers[layout].append(caller)
        self._prepared.clear()
        for layout, each in callers.items():
            self._switchboard.send(each, Kind.LAYOUT, layout)
