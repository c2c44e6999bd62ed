"""The site's reservations and the adapter's own, on real Slurm."""

import json
import re

import pytest

from tests.slurm.cluster import RACKS, VERSIONS, on_slurm, wait_for
from tests.slurm.scene import rack_of, spares_of

pytestmark = pytest.mark.slurm

# Slurm's default pace, under which a job that waits behind others is left to the backfill.
CLUSTER = {"extra_conf": ""}
_FETCH = "import sys, urllib.request as it; print(it.urlopen(sys.argv[1]).read().decode())"


@on_slurm(*VERSIONS)
def test_forty_other_jobs_take_neither_the_survivors_nor_the_spares(scene):
    scene.start_adapter()
    job = scene.submit_training(48)
    before = scene.ranks(job, size=48)
    spares = spares_of(before)
    others = scene.sbatch("-N1", "--exclusive", "--array=1-40")
    array = scene.submit("-N1", "--exclusive", "-p", "borrow", "--array=1-6")
    borrowers = {scene.nodes(f"{array}_{task}")[0]: f"{array}_{task}" for task in range(1, 7)}
    assert sorted(borrowers) == spares

    scene.set_nodes("DOWN", before[20])
    after = scene.ranks(job, 1, size=48)
    assert after[:20] + after[21:] == before[:20] + before[21:]
    restarts = {node: scene.field(task, "RestartCnt") for node, task in borrowers.items()}
    assert restarts == dict.fromkeys(spares, "0") | {after[20]: "1"}
    assert set(scene.field(others, "State").split()) == {"PENDING"}
    assert scene.log("error") == []


def test_jobs_keep_off_reserved_racks_unless_they_end_in_time_or_belong_there(scene):
    scene.reserve("repairs", RACKS["r1"], "StartTime=now+12hours", "Flags=MAINT")
    scene.reserve("team", RACKS["r2"], "StartTime=now")
    long, second = (scene.submit("-N16", "--time=24:00:00") for _ in range(2))
    short = scene.submit("-N16", "--time=1:00:00")
    member = scene.submit("-N16", "--time=10", "--reservation=team")
    scene.start_adapter()
    homes = [set(map(rack_of, scene.nodes(job))) for job in (long, short, member)]
    assert homes == [{"r3"}, {"r1"}, {"r2"}]
    assert "repairs" in scene.wait_for_note(second, "reserved within its time limit")
    assert scene.field(member, "Reservation") == "team"
    scene.run("scancel", short)
    scene.run("scontrol", "delete", "ReservationName=repairs")
    scene.nodes(second)
    assert [entry["kind"] for entry in scene.log("action")].count("start") == 4


def test_status_and_metrics_and_then_an_uninstall_that_leaves_nothing(scene, tmp_path):
    scene.start_adapter("--state", tmp_path / "state", "--listen=127.0.0.1:0")
    running, waiting, held = (scene.submit("-N32", *scene.segment()) for _ in range(3))
    scene.nodes(running)
    scene.wait_for_note(held, "needs 2 slices")
    scene.run("scontrol", "uhold", held)

    def status():
        shown = json.loads(scene.rackslice("status", "--state", tmp_path / "state", "--json"))
        return {it["name"]: it["why"] for it in shown["held_up"]}

    wait_for(lambda: status().get(held) == "it is held", "the status to show the hold")
    assert status().keys() == {waiting, held}
    address = f"http://127.0.0.1:{scene.log('started')[0]['port']}"
    metrics = scene.python("-c", _FETCH, f"{address}/metrics")
    assert 'rackslice_workloads{state="waiting"} 2.0' in metrics
    assert 'rackslice_actions_total{cause="admission",kind="start"} 1.0' in metrics
    assert scene.python("-c", _FETCH, f"{address}/readyz").strip() == "ok"
    assert len(scene.reservations()["rackslice-nodes"]) == 36

    scene.stop_adapter()
    assert "would run" in scene.rackslice("uninstall", "--dry-run")
    assert len(scene.reservations()) == 2
    assert re.search("1 running job will stay pinned", scene.rackslice("uninstall"))
    assert scene.reservations() == {}
    assert scene.field(running, "RestartCnt") == "0"
    scene.run("scancel", running)
    scene.nodes(waiting)
    assert (scene.field(held, "Reason"), scene.note(held)) == ("JobHeldUser", "(null)")


def test_a_job_outlives_the_lease_and_a_new_adapter_mends_what_the_last_left(scene):
    scene.start_adapter()
    ended, job = scene.submit("-N16"), scene.submit("-N16")
    scene.nodes(ended)
    nodes = scene.nodes(job)
    scene.stop_adapter()
    scene.run("scancel", ended)
    # As if the adapter had died just as the job started, nearly ten minutes ago.
    scene.run("scontrol", "update", f"JobId={job}", "Reservation=rackslice-nodes")
    scene.run("scontrol", "update", "ReservationName=rackslice-nodes", "EndTime=now+2")
    assert scene.nodes(scene.sbatch("-w", spares_of(nodes)[0])) == spares_of(nodes)[:1]
    scene.start_adapter()
    rack = RACKS[rack_of(nodes[0])]
    wait_for(lambda: scene.reservations().get("rackslice-nodes") == rack, "a new reservation")
    assert scene.nodes(job) == nodes
