"""Fair share and limits from a real slurmdbd, with deploy/slurm/job_submit.lua in slurmctld."""

from pathlib import Path

import pytest

from tests.slurm.cluster import PROMPT_SCHEDULING, wait_for
from tests.slurm.scene import rack_of

pytestmark = pytest.mark.slurm

LUA = Path(__file__).resolve().parents[2] / "deploy" / "slurm" / "job_submit.lua"
CLUSTER = {
    "accounting": True,
    "extra_conf": PROMPT_SCHEDULING
    + "JobSubmitPlugins=lua\n"
    + "PartitionName=private Nodes=ALL AllowAccounts=rich\n",
    "files": {"job_submit.lua": LUA.read_text()},
}


@pytest.fixture(scope="module", autouse=True)
def _accounts(cluster):
    cluster.add_accounts({"rich": 90, "poor": 10})
    for change in (
        "add qos urgent Priority=10",
        "add qos capped MaxTRESPerUser=node=16",
        "modify user root,owner set qos+=urgent,capped",
        "modify account poor set GrpTRES=gres/gpu=200",
    ):
        cluster.run("sacctmgr", "--immediate", *change.split())
    probe = ("sbatch", "--parsable", "--hold", "--account=poor", "--qos=capped", "--wrap=true")
    cluster.run("scancel", wait_for(lambda: cluster.run(*probe, check=False).strip(), "the QOS"))


def start(scene, *options):
    scene.start_adapter(*options)
    wait_for(lambda: "rackslice-queue" in scene.reservations(), "the adapter's queue")


def test_jobs_run_in_the_order_that_slurm_alone_gives_them(scene):
    batch = {
        "poor": ["--account=poor"],
        "nice": ["--account=rich", "--nice=5"],
        "rich": ["--account=rich"],
        "qos": ["--account=poor", "--qos=urgent"],
    }

    # Fair share tells accounts apart by what they have used, and counts that anew at a restart.
    for account in ("rich", "poor"):
        scene.run("srun", "-N2", "--exclusive", f"--account={account}", "sleep", "2")
    scene.cluster.stop_controller()
    scene.cluster.start_controller()

    def order():
        log = scene.cluster.folder / "order"
        log.write_text("")
        blocker = scene.sbatch("-N48", "--segment=16", "--exclusive")
        scene.nodes(blocker)
        for name, options in batch.items():
            shape = ["-N32", "--segment=16", "--exclusive"]
            scene.run("sbatch", *shape, *options, f"--wrap=echo {name} >>order")
        scene.run("scancel", blocker)
        wait_for(lambda: not scene.run("squeue", "-h"), "the batch to end")
        return log.read_text().split()

    alone = order()
    assert alone == ["qos", "rich", "nice", "poor"]
    start(scene)
    assert order() == alone
    assert [entry["kind"] for entry in scene.log("action")].count("start") == 5


def test_a_job_that_slurm_would_not_start_evicts_nobody(scene):
    start(scene)
    first = scene.sbatch("-N16", "--qos=capped", "--account=poor", "--exclusive")
    scene.nodes(first)
    borrower = scene.sbatch("-N32", "--segment=16", "-p", "borrow", "--exclusive")
    scene.nodes(borrower)
    reasons = {
        scene.sbatch("-N16", "--qos=capped"): "MaxTRESPU=node=16 of the QOS capped",
        scene.sbatch("-N36", "--segment=12", "--exclusive", "-A", "poor"): "GrpTRES=gres/gpu=200",
        scene.submit("-N16", "-p", "private", "-A", "poor"): "does not allow the account poor",
    }
    for job, reason in reasons.items():
        scene.wait_for_note(job, reason)
        assert scene.actions(job) == []
    assert scene.field(borrower, "RestartCnt") == "0"
    scene.run("scancel", first, borrower)
    for job in list(reasons)[:1]:
        scene.nodes(job)
    assert scene.log("error") == []


def test_job_submit_opts_in_batch_jobs_and_leaves_the_rest(scene):
    untouched = scene.sbatch("-N1")
    scene.nodes(untouched)
    assert scene.note(untouched) == "(null)"
    scene.run("scancel", untouched)
    start(scene)
    comment = '{"tool": "other"}'
    job = scene.sbatch("-N18", "--segment=9", f"--comment={comment}")
    held, by_hand = scene.sbatch("--hold"), scene.submit("-N2", comment="rackslice movable")
    parts = scene.sbatch("-N2", ":", "-N1")
    before = scene.nodes(job)
    scene.nodes(by_hand)
    scene.nodes(f"{parts}+1")
    assert scene.note(parts).count("rackslice/2 site placed ranks=") == 2
    assert len(set(map(rack_of, before))) == 2
    scene.set_nodes("DOWN", before[3])
    assert len(set(scene.nodes(job, 1)) - set(before)) == 1
    assert scene.field(job, "Comment") == comment
    assert "it is held" in scene.wait_for_note(held, " waiting: it is h")

    assert scene.run("srun", "-N1", "echo", "hello") == "hello\n"
    assert scene.run("salloc", "-N1", "echo", "hello") == "hello\n"
    for options in (["--no-requeue"], ["-p", "urgent"]):
        other = scene.sbatch(*options)
        scene.nodes(other)
        assert scene.note(other) == "(null)"
    assert scene.run("sbatch", "--reservation=rackslice-nodes", "--wrap=true", check=False) == ""
    # What rackslice cannot place goes back to Slurm.
    mixed = scene.sbatch("-p", "train,borrow")
    scene.nodes(mixed)
    assert "Slurm places it" in scene.note(mixed)
    assert scene.log("error") == []
