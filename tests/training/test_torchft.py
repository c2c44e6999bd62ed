"""The torchft example, with a real lighthouse."""

import re
import subprocess

import pytest

from rackslice import Group, Job
from tests.training.site import PYTHON, ROOT

pytestmark = pytest.mark.training


@pytest.fixture
def site(new_site):
    site = new_site("ab", 3, spares=1)
    site.environment |= {
        "TORCHFT_LIGHTHOUSE": "http://127.0.0.1:29510",
        "TORCHFT_USE_OTEL": "false",
        "OTEL_SDK_DISABLED": "true",
    }
    command = [*site.enter, PYTHON.with_name("torchft_lighthouse"), "--bind", "127.0.0.1:29510"]
    command += ["--min_replicas", "1", "--heartbeat_timeout_ms", "2000"]
    with (
        (site.folder / "lighthouse.log").open("w") as log,
        subprocess.Popen(command, env=site.environment, stdout=log, stderr=log) as lighthouse,
    ):
        try:
            site.until(lambda: "listening" in (site.folder / log.name).read_text(), "a lighthouse")
            yield site
        finally:
            lighthouse.kill()


def steps(site, job, node):
    """Each step that the node has finished, with the slices in it and the weights' norm."""
    log = site.path(job, node, "log").read_text()
    found = re.findall(r"step (\d+), slices (\d+), loss \S+, norm (\S+)\n", log)
    return [(int(step), int(slices), norm) for step, slices, norm in found]


def trains_with(site, slices, job):
    """Wait for three more steps of that many slices, on every node of this one."""
    site.until(lambda: True, "the launchers")
    seen = {node: len(steps(site, job, node)) for node in site.scheduler.nodes_of(job)}

    def new_steps(node):
        return sum(step[1] == slices for step in steps(site, job, node)[seen[node] :])

    site.until(lambda: min(map(new_steps, seen)) >= 3, f"{job} to train in {slices} slices")


def workers(site, job):
    launchers = [str(site.launchers[job, node].pid) for node in site.scheduler.nodes_of(job)]
    return subprocess.check_output(["pgrep", "-P", ",".join(launchers)]).split()


def test_one_slice_goes_on_while_the_other_is_repaired_and_heals(site):
    jobs = [Job(name, 2, slice_size=2) for name in ("left", "right")]
    for job in jobs:
        site.commands[job.name] = site.torchrun(
            ROOT / "examples/training/train_torchft.py", "99999"
        )
    assert site.scheduler.place(Group("train", jobs, spread="rack"))
    trains_with(site, 2, "left")
    survivors = workers(site, "right")

    # With the host down no replacement comes, so the other slice must step alone.
    lost = site.scheduler.nodes_of("left")[0]
    site.is_down = True
    site.kill("left", lost)
    trains_with(site, 1, "right")
    site.is_down = False
    site.until(lambda: lost not in site.scheduler.nodes_of("left"), "the swap")
    trains_with(site, 2, "left")
    trains_with(site, 2, "right")

    assert workers(site, "right") == survivors
    assert [(action.job, action.kind) for action in site.actions] == [("left", "swap")]
    healed = steps(site, "left", site.scheduler.nodes_of("left")[0])
    steady = steps(site, "right", site.scheduler.nodes_of("right")[0])
    assert healed[0][0] > max(step for step, _, _ in steps(site, "left", lost))
    assert set(healed[:3]) <= set(steady)
