"""Relays and their launchers on the model of Slurm, with no socket, no thread and no MUNGE."""

import json
import zlib

from rackslice._service.frames import Kind
from rackslice._service.switchboard import News
from rackslice._slurm import relays
from rackslice._slurm.credentials import Task
from tests.slurm.stage import Stage


class Relay:
    """It keeps every layout that it is sent, and its launcher says what a test sets."""

    def __init__(self, job, node):
        self.credential = f"{job.user_id}:{Task(job.id, job.restarts, node)}".encode()
        self.node, self.layouts = node, []
        self.silent, self.checkpoint, self.is_frozen = [], None, False

    @property
    def layout(self):
        return self.layouts[-1]

    def report(self, beat):
        fields = {key: self.layout[key] for key in ("version", "job", "generation")}
        heard = list(range(len(self.layout["ranks"])))
        said = {"beat": beat, "heard": heard, "silent": self.silent, "checkpoint": self.checkpoint}
        return json.dumps(fields | said).encode()


class Wires:
    """Stands in for a `Switchboard`."""

    def __init__(self, identify):
        self.identify, self._lines, self._new, self._beat = identify, {}, {}, 0

    def connect(self, relay):
        caller = self.identify(relay.credential)
        self._lines[caller], self._new[caller] = relay, True

    def take(self):
        new, self._new, self._beat = self._new, {}, self._beat + 1
        reports = {
            caller: relay.report(self._beat)
            for caller, relay in self._lines.items()
            if relay.layouts and not relay.is_frozen and caller not in new
        }
        return News(new, reports)

    def send(self, callers, kind, data=b""):
        for caller in callers if kind is Kind.LAYOUT else ():
            self._lines[caller].layouts.append(json.loads(zlib.decompress(data)))


class TrainingStage(Stage):
    def __init__(self, monkeypatch, **options):
        super().__init__(monkeypatch, relay_address=("127.0.0.1", 0), **options)
        monkeypatch.setattr(relays.shutil, "which", lambda name: name)
        monkeypatch.setattr(relays, "Switchboard", self._switchboard)

    def _switchboard(self, address, identify, wake):
        self.wires = Wires(identify)
        return self.wires

    def connect(self, job, relays=()):
        """Have a relay call from each of the job's nodes, and return them in rank order."""
        self.turn()
        relays = relays or [Relay(job, node) for node in job.ranks]
        for relay in relays:
            self.wires.connect(relay)
        self.wait(1)
        return relays

    def silence(self, relays, rank):
        relays[rank].is_frozen = True
        for relay in relays:
            relay.silent = [rank]
