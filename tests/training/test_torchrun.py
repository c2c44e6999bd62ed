"""Real torchrun, with a script that knows nothing of rackslice."""

import subprocess

import pytest

from rackslice import Job

pytestmark = pytest.mark.training


def places(notes):
    return [(note["node"], note["rack"], note["slice"]) for note in notes]


def test_twelve_ranks_are_in_the_layouts_order_and_know_their_slice(new_site):
    site = new_site("ab", 6, spares=0)
    names = "$RANK $WORLD_SIZE $RACKSLICE_NODE $RACKSLICE_RACK $RACKSLICE_SLICE"
    script = f"echo {names} $RACKSLICE_SLICE_SIZE >> {site.folder}/ranks"
    job = Job("train", 12, slice_size=6)
    site.launch(job, "--no-python", "sh", "-c", script, workers=2, silent_after_s=30)
    # An order that no sorting of names gives.
    nodes = [f"{rack}{number}" for rack in "ba" for number in (3, 0, 5, 1, 4, 2)]
    site.scheduler.adopt(job, nodes)
    site.finishes("train")
    assert sorted((site.folder / "ranks").read_text().splitlines()) == sorted(
        f"{rank} 24 {nodes[rank // 2]} {nodes[rank // 2][0]} {rank // 12} 6" for rank in range(24)
    )


def test_it_outlives_rank_0_a_crash_a_frozen_node_and_a_stall(new_site):
    site = new_site("a", 3, spares=1)
    site.train(Job("train", 2, slice_size=2), "restart")
    assert places(site.trains("train")) == [("a0", "a", 0), ("a1", "a", 0)]

    site.kill("train", "a0")
    before = site.replaces("train", "a0")
    assert [note["node"] for note in before] == ["a2", "a1"]

    site.is_down = True
    (site.folder / "train.1.crash").touch()
    old = {note["process"] for note in before}
    site.until(lambda: site.steps("train")[-1]["process"] not in old, "new workers")
    assert site.trains("train")[0]["generation"] == before[0]["generation"]
    site.is_down = False

    site.freeze("train", "a1")
    site.actions += site.scheduler.fail("a1").actions
    site.until(lambda: "null" in site.path("train", "a2", "layout").read_text(), "a stall")
    site.thaw("train", "a1")
    site.scheduler.fail("a0")
    site.scheduler.repair("a0")
    after = site.trains("train")
    assert [note["node"] for note in after] == ["a2", "a0"]
    assert after[0]["step"] > before[0]["step"]
    site.finishes("train")
    assert [action.kind for action in site.actions] == ["swap", "stall"]


def test_a_missing_variable_is_named(new_site):
    site = new_site("a", 1, spares=0)
    site.launch(Job("train", 1), "--no-python", "true")
    result = subprocess.run(
        site.commands["train"], env=site.environment, capture_output=True, text=True, timeout=180
    )
    assert result.returncode
    assert "needs RACKSLICE_NODE" in result.stderr
