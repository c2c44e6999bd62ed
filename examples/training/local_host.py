"""A host on one machine, where a node is a torchrun process and its files are in one folder."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress

from rackslice.host import Layouts


class LocalHost:
    """`commands` maps each job's name to what its nodes run. Call `turn` a few times a second.

    With `warm_spares`, a launcher waits on each spare, so that a swap need not start one.
    """

    warm_spares = False

    def __init__(self, scheduler, folder, commands, environment):
        self.scheduler, self.folder = scheduler, folder
        self.commands, self.environment = commands, environment
        self.layouts = Layouts(scheduler, self.address)
        self.launchers = {}  # By job and node.
        self.started_at = time.monotonic()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for place in list(self.launchers):
            self.stop(*place)

    def address(self, job, node):
        return f"127.0.0.1:{29400 + self.scheduler.topology.nodes.index(node)}"

    def path(self, job, node, kind):
        return self.folder / f"{job}.{node}.{kind}"

    def turn(self):
        """Pass on the reports, then make the files and the processes match the scheduler."""
        now = time.monotonic() - self.started_at
        self.scheduler.advance(now)
        for job, node in self.launchers:
            with suppress(FileNotFoundError), self.path(job, node, "report").open("rb") as file:
                self.layouts.report(job, node, file.read(8192))
        reported, planned = self.layouts.apply(), self.scheduler.cycle(now).actions
        self.layouts.ask_first(planned)

        layouts = {job: self.layouts.layout(job) for job in self.scheduler.jobs}
        # A host that can restart stores its snapshot and `self.layouts.state()` here.
        wanted = {(job, rank["node"]) for job in layouts for rank in layouts[job]["ranks"] if rank}
        if self.warm_spares:
            wanted |= {(job, node) for job in layouts for node in self.scheduler.spares_of(job)}
        for place in self.launchers.keys() - wanted:
            self.stop(*place)
        for job, node in sorted(wanted):
            self.deliver(job, node, layouts[job])
            if (job, node) not in self.launchers:
                self.start(job, node)
        return [*reported, *planned]

    def deliver(self, job, node, layout):
        path, text = self.path(job, node, "layout"), json.dumps(layout)
        if not path.exists() or path.read_text() != text:
            scratch = self.path(job, node, "scratch")
            scratch.write_text(text)
            scratch.replace(path)

    def start(self, job, node):
        self.path(job, node, "report").unlink(missing_ok=True)
        variables = {
            "RACKSLICE_NODE": node,
            "RACKSLICE_LAYOUT": str(self.path(job, node, "layout")),
            "RACKSLICE_REPORT": str(self.path(job, node, "report")),
        }
        with self.path(job, node, "log").open("a") as log:
            self.launchers[job, node] = subprocess.Popen(
                self.commands[job], env=self.environment | variables, stdout=log, stderr=log
            )

    def stop(self, job, node):
        self.signal(job, node, signal.SIGKILL)
        self.launchers.pop((job, node)).wait()

    def signal(self, job, node, number):
        """Signal a launcher and its workers, as if the whole node died or froze."""
        launcher = self.launchers[job, node]
        if launcher.poll() is not None:
            return
        launcher.send_signal(signal.SIGSTOP)  # So that it starts no further worker.
        workers = subprocess.run(["pgrep", "-P", str(launcher.pid)], capture_output=True).stdout
        for worker in workers.split():
            with suppress(ProcessLookupError):
                os.kill(int(worker), number)
        launcher.send_signal(number)
