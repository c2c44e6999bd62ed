"""The real adapter on the model of Slurm, one turn at a time."""

from rackslice import Policy
from rackslice._service.journal import Journal
from rackslice._slurm import adapter, apply, commands, jobs, pool
from rackslice._slurm.settings import Settings
from tests.slurm.model import Slurm

SETTINGS = Settings(borrower_partitions=("borrow",), priorities={"high": 1})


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
        self._adapter = None
        for module in (commands, jobs, pool):
            monkeypatch.setattr(module, "run", self._run)
        for module in (adapter, apply):
            monkeypatch.setattr(module, "time", self.slurm)

    def restart(self):
        self._adapter = None

    def turn(self):
        if self._adapter is None:
            self._adapter = adapter.Adapter(SETTINGS, self._policy, self._log, **self._options)
        self._adapter.turn()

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

    def _run(self, command, given=b""):
        if command[0] == "unmunge":
            user_id, _, payload = given.decode().partition(":")
            return f"UID:             someone ({user_id})\n\n{payload}"
        if command[0] == "scontrol" and command[1] != "show":
            self.before_change(command)
        return self.slurm.run(command)

    def _check_pin(self, command):
        if command[1] == "release":
            assert all(map(self.slurm.is_usable, self.slurm.jobs[command[-1]].pin)), command
