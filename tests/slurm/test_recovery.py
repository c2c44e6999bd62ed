"""Nodes fail under real jobs, and so do the adapter and slurmctld."""

import signal

import pytest

from rackslice import Scheduler
from tests.slurm.cluster import NODES, RACKS, VERSIONS, on_slurm, wait_for
from tests.slurm.scene import TASK, rack_of, spares_of

pytestmark = pytest.mark.slurm

# Passes a command on, and kills the adapter after each change to Slurm that it has not seen before.
_DEADLY_SCONTROL = """\
#!/bin/sh
'{real}' "$@" || exit
case " $* " in *" show "* | " write "*) exit ;; esac
if ! grep -qxF -- "$*" '{seen}'; then
    echo "$*" >>'{seen}'
    kill -KILL "$PPID"
fi
"""


def changed(before, after):
    return [rank for rank, node in enumerate(before) if after[rank] != node]


def slice_racks(ranks):
    return [sorted({rack_of(node) for node in ranks[start : start + 16]}) for start in (0, 16)]


def start_unfenced(scene):
    """A job runs, and the adapter has been away for so long that its reservation has ended."""
    scene.start_adapter()
    job = scene.submit_training(16)
    ranks = scene.ranks(job, size=16)
    wait_for(lambda: scene.field(job, "Reservation") == "(null)", "the job to need no reservation")
    scene.stop_adapter()
    scene.run("scontrol", "delete", "ReservationName=rackslice-nodes")
    return job, ranks


@on_slurm(*VERSIONS)
def test_two_failures_take_the_lent_spares_and_a_third_moves_the_slice(scene):
    scene.start_adapter()
    job = scene.submit_training()
    ranks = scene.ranks(job)
    (home,), (second,) = slice_racks(ranks)
    assert home != second
    borrowers = scene.lend(spares_of(ranks))

    for restarts, rank in enumerate((3, 0), 1):  # Rank 0 runs the job's script.
        scene.set_nodes("DOWN", ranks[rank])
        before, ranks = ranks, scene.ranks(job, restarts)
        assert changed(before, ranks) == [rank]
        assert rack_of(ranks[rank]) == home
        borrower = borrowers.pop(ranks[rank])
        assert scene.field(borrower, "State") == "PENDING"
        assert " waiting: " in scene.note(borrower)
        assert scene.run("squeue", "-h", "-p", "borrow", "-t", "PD").count("\n") == restarts

    scene.set_nodes("DOWN", ranks[7])
    before, ranks = ranks, scene.ranks(job, 3)
    (third,) = set(RACKS) - {home, second}
    assert slice_racks(ranks) == [[third], [second]]
    assert ranks[16:] == before[16:]
    assert scene.actions(job) == ["start", "swap", "swap", "move"]
    assert [scene.field(each, "RestartCnt") for each in borrowers.values()] == ["0", "0"]
    # Evicted borrowers run again, on what the slice has left behind.
    wait_for(
        lambda: set(scene.run("sinfo", "-h", "-o", "%T").split()) == {"allocated", "down"},
        "borrowers to fill the old rack",
    )
    assert scene.log("error") == []


@on_slurm("26.05")
def test_srun_starts_each_rank_on_its_old_node(scene):
    script = '[ "$SLURM_RESTART_COUNT" ] || exec sleep 3600; exec bash train.sbatch sh -c "$1"'
    (scene.cluster.folder / "second-run").write_text(f"#!/bin/sh\n{script}\n")
    scene.start_adapter()
    options = ["--parsable", "--hold", "--comment=rackslice", "-N32", *scene.segment()]
    job = scene.run("sbatch", *options, "second-run", TASK).strip()
    before = scene.nodes(job)
    scene.set_nodes("DOWN", before[3])
    after = scene.reported(job, 1)
    assert changed(before, after) == [3]
    assert after != sorted(after)
    wait_for(lambda: "stop" in scene.actions(job), "the job to end and be released")
    assert scene.field(job, "State") == "COMPLETED"


@on_slurm("26.05")
def test_killing_the_adapter_after_each_command_of_a_recovery_loses_no_job(scene, tmp_path):
    scene.start_adapter()
    job = scene.submit_training()
    before = scene.ranks(job)
    borrowers = scene.lend(spares_of(before))
    scene.stop_adapter()
    jobs = sorted(scene.run("squeue", "-h", "-r", "-o", "%i").split())

    seen = tmp_path / "seen"
    seen.touch()
    scontrol = tmp_path / "scontrol"
    real = scene.cluster.folder / "bin" / "scontrol"
    scontrol.write_text(_DEADLY_SCONTROL.format(real=real, seen=seen))
    scontrol.chmod(0o755)
    environment = dict(scene.cluster.environment)
    environment["PATH"] = f"{tmp_path}:{environment['PATH']}"
    scene.set_nodes("DOWN", before[20])

    def recovered():
        if scene.adapter.poll() is not None:
            assert scene.adapter.returncode == -signal.SIGKILL
            scene.start_adapter(environment=environment)
        return scene.field(job, "State") == "RUNNING" and scene.field(job, "RestartCnt") == "1"

    wait_for(recovered, "the job to run again")
    after = scene.ranks(job, 1)
    assert changed(before, after) == [20]
    assert rack_of(after[20]) == rack_of(before[20])
    kills = {line.split()[0] for line in seen.read_text().splitlines()}
    assert kills >= {"requeuehold", "update", "uhold", "release"}
    assert sorted(scene.run("squeue", "-h", "-r", "-o", "%i").split()) == jobs

    # The borrower was not forgotten either: it runs again as soon as there is a node.
    scene.stop_adapter()
    scene.start_adapter()
    scene.set_nodes("RESUME", before[20])
    assert scene.nodes(borrowers[after[20]], restarts=1) == [before[20]]


@on_slurm("26.05")
def test_it_outlasts_a_restart_of_slurmctld(scene, tmp_path):
    state = tmp_path / "state"
    scene.start_adapter("--state", state)
    job = scene.submit_training()
    before = scene.ranks(job)
    scene.cluster.stop_controller()
    try:
        wait_for(lambda: scene.log("error"), "the adapter to notice")
    finally:
        scene.cluster.start_controller()
    scene.set_nodes("DOWN", before[9])
    assert changed(before, scene.ranks(job, 1)) == [9]
    assert scene.actions(job) == ["start", "swap"]

    # Its own restart disturbs nothing, and keeps the node's history.
    scene.adapter.terminate()
    assert scene.adapter.wait(timeout=120) == 0
    scene.start_adapter("--state", state)
    scene.set_nodes("RESUME", before[9])
    wait_for(
        lambda: Scheduler.restore(state.read_bytes()).node(before[9]).on_probation, "the repair"
    )
    assert scene.actions(job) == ["start", "swap"]
    assert scene.field(job, "RestartCnt") == "1"


@on_slurm("26.05")
def test_a_job_with_nowhere_to_go_stalls_and_keeps_its_nodes(scene):
    scene.start_adapter()
    job = scene.submit_training(32, "--no-kill")
    before = scene.ranks(job)
    others = [node for node in NODES if node not in before]
    scene.set_nodes("DOWN", *others, before[5])
    assert "?" in scene.wait_for_note(job, " stalled: ")
    later = scene.submit("-N1")
    scene.wait_for_note(later, " waiting: ")
    scene.stop_adapter()
    scene.start_adapter()

    spare = next(node for node in others if rack_of(node) == rack_of(before[5]))
    scene.set_nodes("RESUME", spare)
    assert scene.ranks(job, 1) == [*before[:5], spare, *before[6:]]
    assert scene.field(later, "State") == "PENDING"


@on_slurm("26.05")
def test_the_brake_holds_a_requeued_job_until_its_nodes_come_back(scene):
    scene.start_adapter()
    job = scene.submit_training()
    before = scene.ranks(job)
    lost = [node for nodes in RACKS.values() for node in nodes[1:11]]
    scene.set_nodes("DOWN", *lost)
    assert "?" not in scene.wait_for_note(job, "the brake holds")
    assert scene.field(job, "Reason") == "JobHeldUser"
    assert scene.log("brake")[0]["nodes"] == lost
    scene.set_nodes("RESUME", *lost)
    assert scene.ranks(job, 1) == before
    assert scene.actions(job) == ["start"]


@on_slurm("26.05")
def test_a_job_leaves_a_drained_node_when_it_next_restarts(scene):
    scene.start_adapter()
    job = scene.submit_training(16)
    before = scene.ranks(job, size=16)
    scene.set_nodes("DRAIN", before[2])
    # Once this runs, the adapter has seen the drain.
    scene.nodes(scene.submit("-N1"))
    assert scene.actions(job) == ["start"]
    # A task crashes, so the example's script asks for another run.
    scene.crash(job)
    after = scene.ranks(job, 1, size=16)
    assert changed(before, after) == [2]
    assert rack_of(after[2]) == rack_of(before[2])


def test_of_the_jobs_that_slurm_placed_only_borrowers_give_way(scene):
    job, before = start_unfenced(scene)
    taken, lent = spares_of(before)
    foreign = scene.sbatch("-w", taken, "--gpus=1")
    borrower = scene.sbatch("-w", lent, "--gpus=1", "-p", "borrow")
    fragile_borrower = scene.sbatch("-w", lent, "--gpus=1", "-p", "borrow", "--no-requeue")
    for each in (foreign, borrower, fragile_borrower):
        scene.nodes(each)
    scene.start_adapter()

    scene.set_nodes("DOWN", before[4])
    assert scene.ranks(job, 1, size=16) == [*before[:4], lent, *before[5:]]
    assert scene.nodes(foreign) == [taken]
    assert (scene.field(borrower, "State"), scene.field(borrower, "RestartCnt")) == ("PENDING", "1")
    assert scene.field(fragile_borrower, "State") == "CANCELLED"


@on_slurm("26.05")
def test_a_heterogeneous_borrower_gives_way_as_a_whole(scene):
    job, before = start_unfenced(scene)
    first, second = spares_of(before)
    borrower = scene.sbatch("-w", first, "-p", "borrow", ":", "-w", second, "-p", "borrow")
    wait_for(lambda: scene.field(borrower, "State").split() == ["RUNNING"] * 2, "both parts to run")
    scene.start_adapter()

    scene.set_nodes("DOWN", before[4])
    assert changed(before, scene.ranks(job, 1, size=16)) == [4]
    assert scene.field(borrower, "RestartCnt").split() == ["1", "1"]


@on_slurm("26.05")
def test_a_node_that_another_job_takes_between_two_runs_is_replaced(scene):
    job, before = start_unfenced(scene)
    scene.run("scontrol", "requeuehold", job)
    foreign, borrower = scene.sbatch("-w", before[1]), scene.sbatch("-w", before[2], "-p", "borrow")
    scene.nodes(foreign)
    scene.nodes(borrower)
    scene.start_adapter()
    assert changed(before, scene.ranks(job, 1, size=16)) == [1]
    assert scene.field(borrower, "RestartCnt") == "1"
