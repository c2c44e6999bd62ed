"""Which jobs a real Slurm starts where, and what the owners of the others are told."""

import pytest

from tests.slurm.cluster import RACKS, VERSIONS, on_slurm, wait_for
from tests.slurm.scene import rack_of

pytestmark = pytest.mark.slurm


@on_slurm(*VERSIONS)
def test_a_malformed_request_stays_held_with_the_reason_until_it_is_mended(scene):
    scene.start_adapter()
    reasons = {
        scene.submit("-N16", comment="rackslice slice_size=big"): "not 'big'",
        scene.submit("-N32", comment="rackslice slice_size=32"): "more than the largest rack",
        scene.submit("-N1", comment="rackslice priority=9"): "follows the job's partition",
        scene.submit("-N1", comment="rackslice\n1|RUNNING|$(touch${IFS}made)é"): "unknown option",
        scene.submit("-N1", "--no-requeue"): "--requeue",
        scene.submit("-N1", "-w", "n001"): "remove --nodelist",
        scene.submit("-N1", "-p", "train,borrow"): "only partitions of borrowers",
        scene.submit("-N1", ":", "-N1", "-p", "borrow") + "+0": "all must borrow, or none",
    }
    unrelated = scene.submit("-N1", comment="rackslices are not for me")
    for job, reason in reasons.items():
        assert reason in scene.wait_for_note(job, " refused: ")
    scene.nodes(scene.submit("-N2", "--job-name=a b; $(touch made)"))

    for job, reason in reasons.items():
        assert set(scene.field(job, "Reason").split()) == {"JobHeldUser"}
        assert reason in scene.run("scontrol", "show", "job", job)
    assert (scene.field(unrelated, "Reason"), scene.note(unrelated)) == ("JobHeldUser", "(null)")
    assert not (scene.cluster.folder / "made").exists()

    mended = next(iter(reasons))
    scene.run("scontrol", "update", f"JobId={mended}", "Comment=rackslice slice_size=16")
    assert len({rack_of(node) for node in scene.nodes(mended)}) == 1
    assert scene.log("error") == []


@on_slurm("26.05")
def test_protected_jobs_keep_off_the_spares_and_wait_their_turn(scene):
    first = scene.submit("-N48", "--exclusive", *scene.segment())
    routine = scene.submit("-N16", "--exclusive")
    scene.start_adapter("--priority=urgent=5")
    nodes = scene.nodes(first)
    assert [len(set(nodes) & set(rack)) for rack in RACKS.values()] == [16, 16, 16]
    urgent = scene.submit("-N48", "--exclusive", "-p", "urgent", *scene.segment())
    for job in (routine, urgent):
        scene.wait_for_note(job, " waiting: ")

    # Single GPUs of the spares are lent, four to a node.
    array = scene.submit("--gpus=1", "-p", "borrow", "--array=1-25")
    scene.wait_for_note(f"{array}_25", " waiting: ")
    used = [scene.nodes(f"{array}_{task}")[0] for task in range(1, 25)]
    assert set(used).isdisjoint(nodes)

    scene.run("scancel", array, first)
    scene.nodes(urgent)
    assert scene.field(routine, "State") == "PENDING"


@on_slurm("26.05")
def test_a_qos_makes_a_borrower(scene):
    scene.start_adapter("--borrower-qos=low")
    scene.nodes(scene.submit("-N48", "--exclusive", *scene.segment()))
    borrower, protected = scene.submit("-N1", "--qos=low"), scene.submit("-N1", "--qos=normal")
    scene.nodes(borrower)
    scene.wait_for_note(protected, " waiting: ")


def test_a_job_that_slurm_would_not_start_holds_no_nodes(scene):
    scene.start_adapter()
    blocker = scene.sbatch("--licenses=solver")
    scene.nodes(blocker)
    early = scene.submit("-N1", "--begin=now+1hour")
    dependent = scene.submit("-N1", f"--dependency=afterany:{blocker}")
    unlicensed = scene.submit("-N16", "--licenses=solver")
    scene.wait_for_note(early, "begin time")
    scene.wait_for_note(dependent, "dependency")
    scene.wait_for_note(unlicensed, "Licenses=solver=1")
    assert scene.log("action") == []
    scene.run("scancel", blocker)
    scene.nodes(unlicensed)
    scene.nodes(dependent)
    assert scene.field(early, "State") == "PENDING"


def test_a_job_whose_nodes_slurm_refuses_is_told_why_and_does_not_escape(scene):
    scene.start_adapter()
    # Without a segment, the block plugin wants it in one rack.
    job = scene.submit("-N16", comment="rackslice slice_size=8 spread within=block")
    scene.wait_for_note(job, "does --segment equal the slice size?")
    scene.nodes(scene.submit("-N48", *scene.segment()))
    assert scene.field(job, "State") == "PENDING"


@on_slurm("26.05")
def test_a_dry_run_changes_nothing(scene, tmp_path):
    jobs = [scene.submit("-N16"), scene.submit("-N1", comment="rackslice nonsense")]
    scene.start_adapter("--dry-run", "--state", tmp_path / "state")
    wait_for(lambda: len(scene.log("command")) == 3, "the first plan")
    jobs.append(scene.submit("-N1", "-p", "borrow"))
    wait_for(lambda: len(scene.log("command")) == 5, "the second plan")
    assert ["scontrol", "release", jobs[0]] in [each["command"] for each in scene.log("command")]
    assert scene.actions(jobs[0]) == ["start"]
    for job in jobs:
        assert (scene.field(job, "Reason"), scene.note(job)) == ("JobHeldUser", "(null)")
    assert not (tmp_path / "state").exists()


@on_slurm("26.05")
def test_a_pool_is_its_partitions(scene):
    elsewhere, inside = scene.submit("-N1"), scene.submit("-N16", "-p", "last")
    scene.start_adapter("--partition=last")
    assert set(scene.nodes(inside)) <= set(RACKS["r3"])
    assert scene.log("ready")[0]["message"] == "watching 18 nodes in 1 rack"
    assert scene.note(elsewhere) == "(null)"


@on_slurm("26.05")
def test_bad_options_are_one_line(cluster, cli, tmp_path):
    def error(*options):
        result = cli("slurm", "run", *options, ok=False, env=cluster.environment)
        assert result.stderr.count("\n") == 1
        return result.stderr

    assert "no partition 'lend'" in error("--borrower-partition=lend")
    assert "has 18 nodes" in error("--rack-size=9")
    assert "No such file" in error("--state", tmp_path / "missing" / "state")
    (tmp_path / "state").write_text("precious")
    assert "can be removed" in error("--state", tmp_path / "state")
    assert (tmp_path / "state").read_text() == "precious"
