"""The real adapter on the model of Slurm, one turn at a time."""

from rackslice import Policy
from rackslice._service.journal import Journal
from rackslice._slurm import (
    adapter,
    apply,
    commands,
    details,
    gate,
    jobs,
    nodes,
    pool,
    queue,
    reservations,
    rules,
    uninstall,
)
from rackslice._slurm.settings import Settings
from tests.slurm.model import Slurm, is_question

SETTINGS = Settings(borrower_partitions=("borrow",), priorities={"high": 1})


class Killed(BaseException):
    """The adapter died before this command."""


class Log(Journal):
    def __init__(self):
        self.entries = []

    def write(self, event, message, **fields):
        self.entries.append({"event": event, "message": message, **fields})


class Stage:
    """`before_change` sees each command that would change Slurm, and may raise."""

    def __init__(self, monkeypatch, racks=3, rack_size=18, policy=None, **options):
        self.slurm = Slurm(racks, rack_size)
        self.before_change = self._check_pin
        self._policy, self._options, self._log = policy or Policy(spares=2), options, Log()
        self.adapter = None
        for module in (commands, details, jobs, nodes, pool, reservations, rules):
            monkeypatch.setattr(module, "run", self._run)
        for module in (adapter, apply, details, gate, queue, uninstall):
            monkeypatch.setattr(module, "time", self.slurm)

    def restart(self):
        self.adapter = None

    def turn(self):
        if self.adapter is None:
            self.adapter = adapter.Adapter(SETTINGS, self._policy, self._log, **self._options)
        self.adapter.turn()

    def wait(self, seconds, step_s=1):
        for _ in range(seconds // step_s):
            self.turn()
            self.slurm.tick(step_s)

    def start(self, size, **fields):
        """Submit a job, and see it run."""
        job = self.slurm.submit(size, **fields)
        self.wait(3)
        assert job.state == "RUNNING", job
        return job

    def log(self, event):
        return [entry for entry in self._log.entries if entry["event"] == event]

    def actions(self, job):
        return [entry["kind"] for entry in self.log("action") if entry["job"] == job.id]

    def _run(self, command, given=b"", timeout_s=None):
        if command[0] == "unmunge":
            user_id, _, payload = given.decode().partition(":")
            return f"UID:             someone ({user_id})\n\n{payload}"
        if not is_question(command):
            self.before_change(command)
        return self.slurm.run(command)

    def _check_pin(self, command):
        for job in self.slurm.jobs_in(command) if command[1] == "release" else ():
            assert all(map(self.slurm.is_usable, job.pin)), command
