"""Four real ranks train on this machine, rank 0 is killed, and the training carries on.

pip install ".[training]" && python examples/training/demo.py
"""

import os
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

from local_host import LocalHost

from rackslice import Job, Policy, Scheduler, Topology

STEPS, KILL_AT_STEP = 80, 30


def rack_map(scheduler, dead):
    """A rank's number, `x` for the dead node, and `.` for a spare."""
    symbols = {node: str(rank) for rank, node in enumerate(scheduler.nodes_of("train"))}
    symbols[dead] = "x"
    return "  ".join(
        f"{rack} [{' '.join(symbols.get(node, '.') for node in nodes)}]"
        for rack, nodes in scheduler.topology.racks.items()
    )


def last_step(folder):
    logs = "".join(path.read_text() for path in folder.glob("*.log"))
    steps = re.findall(r"^step (\d+), loss (\S+)\n", logs, re.MULTILINE)
    return max(((int(step), loss) for step, loss in steps), default=(0, ""))


def watch(host):
    dead, shown = None, 0
    while True:
        for action in host.turn():
            print(f"its peers report the silence: {action.kind} {action.old} -> {action.new}")
        step, loss = last_step(host.folder)
        if step >= shown + 10 or shown < step == STEPS:
            print(f"{rack_map(host.scheduler, dead)}  step {step}, loss {loss}")
            shown = step
        if dead is None and step >= KILL_AT_STEP:
            dead = host.scheduler.nodes_of("train")[0]
            host.signal("train", dead, signal.SIGKILL)
            print(f"killed {dead} after step {step}, and told nobody")
        codes = {node: each.poll() for (_, node), each in host.launchers.items() if node != dead}
        for node, code in codes.items():
            if code:
                sys.exit(f"{node} failed:\n{host.path('train', node, 'log').read_text()}")
        if None not in codes.values():
            return
        time.sleep(0.1)


def main():
    racks = {f"rack-{rack}": [f"{rack}{number}" for number in range(3)] for rack in "ab"}
    scheduler = Scheduler(Topology(racks), Policy(spares=1))
    scheduler.place(Job("train", nodes=4, slice_size=2))
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=rackslice"]
        command += ["--nnodes=1:64", "--max-restarts=100", Path(__file__).with_name("train.py")]
        command += [str(STEPS), folder / "checkpoint.pt"]
        print("starting 4 ranks as 2 slices, with a spare in each rack")
        with LocalHost(scheduler, folder, {"train": command}, environment) as host:
            watch(host)
    print("finished")


if __name__ == "__main__":
    main()
