"""What people ordinarily give to sbatch, on real Slurm."""

from collections import Counter

import pytest

from tests.slurm.cluster import RACKS, VERSIONS, on_slurm, wait_for
from tests.slurm.scene import rack_of

pytestmark = pytest.mark.slurm


def by_rack(nodes):
    return sorted(Counter(map(rack_of, nodes)).values(), reverse=True)


@on_slurm(*VERSIONS)
def test_gpus_are_a_total_parts_of_nodes_are_shared_and_a_throttle_holds_no_node(scene):
    array = scene.submit("-N16", "--array=1-24%1")
    eight, halves = scene.submit("--gpus=8"), [scene.submit("--gpus=2") for _ in range(2)]
    tasks = scene.submit("--ntasks=12", "--gpus-per-task=1")
    scene.start_adapter()
    assert [len(scene.nodes(job)) for job in (eight, tasks, f"{array}_1")] == [2, 3, 16]
    assert scene.nodes(halves[0]) == scene.nodes(halves[1])
    scene.wait_for_note(f"{array}_24", "ArrayTaskThrottle=1")
    assert len(scene.log("action")) == 5
    # The tasks that wait are still one record in slurmctld.
    assert scene.run("scontrol", "-o", "show", "job", array).count("\n") == 2
    scene.run("scancel", f"{array}_1")
    scene.nodes(f"{array}_2")
    assert scene.log("error") == []


@on_slurm("26.05")
def test_a_job_whose_cpus_do_not_fit_beside_anothers_gets_a_node_of_its_own(scene):
    first, second = (scene.submit("--gpus=1", "--cpus-per-task=3") for _ in range(2))
    scene.start_adapter()
    assert scene.nodes(first) != scene.nodes(second)


def test_a_range_takes_what_fits_and_shrinks_and_no_excluded_node_is_used(scene):
    scene.start_adapter()
    excluded = [*RACKS["r1"][:3], RACKS["r2"][0], *RACKS["r3"][:2]]
    job = scene.submit("--nodes=16-48", "--segment=16", f"--exclude={','.join(excluded)}")
    assert scene.nodes(job) == RACKS["r2"][1:17] + RACKS["r3"][2:]
    scene.stop_adapter()
    scene.set_nodes("DOWN", RACKS["r3"][5])
    scene.start_adapter()
    assert scene.nodes(job, 1) == RACKS["r2"][1:17]

    # A job that the adapter lets go of has its own request back.
    scene.stop_adapter()
    scene.run("scontrol", "requeuehold", job)
    wait_for(lambda: scene.field(job, "State") == "PENDING", "the requeue")
    scene.rackslice("uninstall")
    shown = scene.run("scontrol", "show", "job", job)
    assert "NumNodes=16-48" in shown
    assert "ExcNodeList=n[001-003,019,037-038]" in shown


def test_the_segment_is_the_slice_and_a_job_may_have_racks_to_itself(scene):
    script = "#!/bin/sh\n#SBATCH --segment=9\nexec sleep 3600\n"
    (scene.cluster.folder / "nines").write_text(script)
    scene.start_adapter()
    alone = scene.submit("-N2", "--exclusive=topo")
    (home,) = set(map(rack_of, scene.nodes(alone)))
    nines = scene.run("sbatch", "--parsable", "-H", "--comment=rackslice", "-N18", "nines").strip()
    assert by_rack(scene.nodes(nines)) == [9, 9]
    assert home not in map(rack_of, scene.nodes(nines) + scene.nodes(scene.submit("-N1")))
    assert scene.actions(nines) == ["start"]


def test_jobs_without_a_segment_keep_to_the_block_plugins_rules(scene):
    scene.start_adapter()
    job = scene.submit("-N48")
    before = scene.nodes(job)
    assert by_rack(before) == [16, 16, 16]
    scene.set_nodes("DOWN", before[20])
    assert len(set(scene.nodes(job, 1)) - set(before)) == 1
    scene.run("scancel", job)
    assert by_rack(
        scene.nodes(scene.submit("-N18", comment="rackslice slice_size=18 spares=0"))
    ) == [18]


@on_slurm(*VERSIONS)
def test_the_parts_of_a_heterogeneous_job_start_and_are_repaired_together(scene):
    scene.start_adapter()
    job = scene.submit("-N16", ":", "-N2")
    first, second = scene.nodes(f"{job}+0"), scene.nodes(f"{job}+1")
    assert (by_rack(first), by_rack(second)) == ([16], [2])
    scene.set_nodes("DOWN", second[1])
    assert scene.nodes(f"{job}+0", 1) == first
    assert set(scene.nodes(f"{job}+1", 1)) & set(second) == {second[0]}
    assert scene.log("error") == []


def test_a_job_that_was_not_held_is_told_so_and_an_owners_hold_is_kept(scene):
    unheld = scene.sbatch("--comment=rackslice", "-N1", "-w", "n001")
    scene.nodes(unheld)
    job = scene.submit("-N48", *scene.segment(), f"--dependency=afterany:{unheld}")
    scene.start_adapter()
    assert "submit it with --hold" in scene.wait_for_note(unheld, " refused: ")
    scene.wait_for_note(job, "dependency")
    scene.run("scontrol", "uhold", job)
    scene.run("scancel", unheld)
    scene.wait_for_note(job, "it is held")
    scene.nodes(scene.submit("-N1", "-p", "borrow"))
    assert (scene.field(job, "Reason"), scene.actions(job)) == ("JobHeldUser", [])
    scene.run("scontrol", "release", job)
    scene.nodes(job)
