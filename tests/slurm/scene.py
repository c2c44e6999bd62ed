"""A cluster with the adapter on it, in the words that tests and the benchmark use."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from rackslice._formats.slurm.hostlist import expand_hostlist
from rackslice._slurm.commands import records
from tests.slurm.cluster import RACKS, wait_for

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "slurm" / "train.sbatch"
_REPORT = '"ranks-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}"'
# A task says where it runs, in a file for this run of its job.
TASK = f'echo "$SLURM_PROCID $SLURMD_NODENAME" >>{_REPORT}'
# With many slurmd on one busy machine, a wide step that is killed sometimes hangs for a minute and
# drains a node. So jobs that will be interrupted report their host file in place of running a step.
_SRUN_STAND_IN = f"""\
#!/bin/sh
nl --starting-line-number=0 "$SLURM_HOSTFILE" >{_REPORT}
until rm "crash-$SLURM_JOB_ID" 2>/dev/null; do sleep 0.5; done
exit 1
"""


def rack_of(node):
    return next(rack for rack, nodes in RACKS.items() if node in nodes)


def spares_of(ranks):
    """The other nodes of the racks that these ranks are in."""
    racks = sorted({rack_of(node) for node in ranks})
    return [node for rack in racks for node in RACKS[rack] if node not in ranks]


class Scene:
    """On leaving, it ends the adapter and every job, and brings every node back."""

    def __init__(self, cluster, folder, interval_s=1):
        self._interval_s = interval_s
        self.cluster = cluster
        self.run = cluster.run
        self.adapter = None
        self._log = folder / "adapter.log"
        self._errors = folder / "adapter.errors"
        shutil.copy(EXAMPLE, cluster.folder)
        stand_in = cluster.folder / "stand-in" / "srun"
        if not stand_in.exists():
            stand_in.parent.mkdir()
            stand_in.write_text(_SRUN_STAND_IN)
            stand_in.chmod(0o755)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.adapter:
            self.stop_adapter()
        if jobs := set(self.run("squeue", "-h", "-o", "%F").split()):
            self.run("scancel", *jobs, check=False)
        wait_for(lambda: not self.run("squeue", "-h"), "the jobs to end")
        for name in self.reservations():
            self.run("scontrol", "delete", f"ReservationName={name}")
        if nodes := self.run("sinfo", "-h", "-t", "down,drain", "-o", "%N").strip():
            self.run("scontrol", "update", f"NodeName={nodes}", "State=RESUME")
        wait_for(self.cluster.all_idle, "every node to be idle")
        if self.adapter:
            assert not self._errors.read_text(), self._errors.read_text()

    def describe(self):
        """What a failed test should show."""
        log = self._log.read_text()[-4000:] if self.adapter else ""
        jobs = self.run(
            "squeue", "-O", "JobArrayID,State,Reason,Reservation,admin_comment:", check=False
        )
        return "\n".join((log, jobs, self.run("sinfo", check=False)))

    def start_adapter(self, *options, environment=None):
        command = [sys.executable, "-m", "rackslice", "slurm", "run", "--json"]
        command.append(f"--interval-s={self._interval_s}")
        with self._log.open("a") as log, self._errors.open("a") as errors:
            self.adapter = subprocess.Popen(
                [
                    *self.cluster.in_network,
                    *command,
                    "--borrower-partition=borrow",
                    *map(str, options),
                ],
                env=environment or self.cluster.environment,
                stdout=log,
                stderr=errors,
            )

    def stop_adapter(self):
        self.adapter.kill()
        self.adapter.wait()

    def rackslice(self, *arguments):
        return self.python("-m", "rackslice", "slurm", *arguments)

    def python(self, *arguments):
        """Run Python to its end in the cluster's network, and return what it printed."""
        command = [*self.cluster.in_network, sys.executable]
        return subprocess.check_output(
            [*command, *map(str, arguments)], env=self.cluster.environment, text=True, timeout=120
        )

    def reservations(self):
        """Their nodes, by name."""
        found = records(self.run("scontrol", "-o", "show", "reservation"), "ReservationName")
        return {it["ReservationName"]: expand_hostlist(it["Nodes"]) for it in found}

    def reserve(self, name, nodes, *settings):
        fields = [f"ReservationName={name}", f"Nodes={','.join(nodes)}", "Users=owner", *settings]
        self.run("scontrol", "create", "reservation", "Duration=60", *fields)

    def log(self, event):
        lines = self._log.read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def actions(self, job):
        return [entry["kind"] for entry in self.log("action") if entry["job"] == job]

    def sbatch(self, *options):
        """Submit a job that only sleeps, as an ordinary user."""
        command = ("chroot", "--userspec=owner", "/", "sbatch", "--parsable", "-o", "/dev/null")
        return self.run(*command, *options, "--wrap=exec sleep 3600").strip()

    def submit(self, *options, comment="rackslice"):
        """Submit one that opts in."""
        return self.sbatch("--hold", f"--comment={comment}", *options)

    def segment(self, size=16):
        return [f"--segment={size}"] if self.cluster.plugin == "block" else []

    def submit_training(self, nodes=32, *options, real_steps=False):
        """Submit the example's script."""
        path = [] if real_steps else ["env", "PATH=/cluster/stand-in:/usr/bin:/bin"]
        script = ["train.sbatch", "sh", "-c", f"{TASK}; exec sleep 3600"]
        options = ["--parsable", f"--nodes={nodes}", *self.segment(), *options]
        return self.run(*path, "sbatch", *options, *script).strip()

    def crash(self, job):
        (self.cluster.folder / f"crash-{job}").touch()

    def field(self, job, name):
        text = self.run("squeue", "-h", "-t", "all", "-j", job, "-O", f"{name}:").strip()
        return text or "(null)"

    def note(self, job):
        return self.field(job, "admin_comment")

    def wait_for_note(self, job, text):
        wait_for(lambda: text in self.note(job), f"the note of job {job} to say {text!r}")
        return self.note(job)

    def nodes(self, job, restarts=0):
        """Wait until Slurm runs the job after so many restarts, and return its nodes."""

        def running():
            fields = "JobArrayID: ,State: ,RestartCnt: ,NodeList:"
            text = self.run("squeue", "-h", "-j", job, "-O", fields)
            rows = [line.split() for line in text.splitlines()]
            # Asked for one part of a heterogeneous job, squeue lists them all.
            words = next((row[1:] for row in rows if row[0] == job), [])
            return words[:2] == ["RUNNING", str(restarts)] and words[2]

        hostlist = wait_for(running, f"job {job} to run after {restarts} restarts")
        return self.run("scontrol", "show", "hostnames", hostlist).split()

    def reported(self, job, restarts=0, size=32):
        """Wait until every task of a training job has reported, and return their nodes."""
        path = self.cluster.folder / f"ranks-{job}-{restarts}"
        wait_for(
            lambda: path.exists() and path.read_text().count("\n") == size,
            f"the tasks of job {job} after {restarts} restarts",
        )
        nodes = dict(line.split() for line in path.read_text().splitlines())
        return [nodes[str(rank)] for rank in range(size)]

    def ranks(self, job, restarts=0, size=32):
        """The same, checked against the nodes that Slurm gave the job."""
        ranks = self.reported(job, restarts, size)
        assert sorted(ranks) == self.nodes(job, restarts)
        return ranks

    def lend(self, nodes):
        """Fill the fleet with borrowers that opt in, and return the one on each of these nodes."""
        idle = self.run("sinfo", "-h", "-p", "borrow", "-t", "idle", "-o", "%D").strip()
        array = self.submit("-N1", "--exclusive", "-p", "borrow", f"--array=1-{idle}")

        def running():
            lines = self.run("squeue", "-h", "-j", array, "-t", "R", "-o", "%N %i").splitlines()
            return len(lines) == int(idle) and dict(map(str.split, lines))

        borrowers = wait_for(running, "the borrowers to run")
        return {node: borrowers[node] for node in nodes}

    def set_nodes(self, state, *nodes):
        reason = [] if state == "RESUME" else ["Reason=test"]
        self.run("scontrol", "update", f"NodeName={','.join(nodes)}", f"State={state}", *reason)
