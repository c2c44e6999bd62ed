"""Recovery inside real torch processes."""

import subprocess
from collections import Counter

import pytest

from rackslice import Job
from tests.training.site import PYTHON, ROOT, WORKER

pytestmark = pytest.mark.training


def processes(notes):
    return [note["process"] for note in notes]


def assert_no_step_was_made_twice(notes):
    made = Counter((note["step"], note["rank"]) for note in notes)
    assert set(made.values()) == {1}
    steps = {note["step"] for note in notes}
    assert steps == set(range(1, max(steps) + 1))


def test_survivors_keep_their_process_and_the_weights_are_those_of_a_calm_run(new_site):
    site = new_site("a", 5, spares=2)
    job = Job("train", 3, slice_size=3)
    site.train(job, "replica")
    first = site.trains("train")

    site.kill("train", "a0")
    second = site.replaces("train", "a0")
    assert processes(second)[1:] == processes(first)[1:]

    # Rank 0 again, since its store then hangs too. It thaws with its old layout.
    frozen = second[0]
    site.freeze("train", frozen["node"])
    third = site.replaces("train", frozen["node"])
    site.thaw("train", frozen["node"])
    assert processes(third)[1:] == processes(first)[1:]

    site.is_down = True
    fault = site.folder / "train.1.error"
    fault.touch()
    site.until(lambda: not fault.exists(), "an error")
    assert processes(site.trains("train")) == processes(third)
    fault = site.folder / "train.2.crash"
    fault.touch()
    site.until(lambda: not fault.exists(), "a crash")
    last = site.trains("train")
    assert processes(last)[:2] == processes(third)[:2]
    assert last[2]["process"] != third[2]["process"]
    site.is_down = False
    site.finishes("train")

    notes = site.steps("train")
    zombie = [note["step"] for note in notes if note["process"] == frozen["process"]]
    assert max(zombie) < third[0]["step"]
    assert_no_step_was_made_twice([n for n in notes if n["process"] != frozen["process"]])
    assert not (site.folder / "train.pt").exists()

    calm = new_site("a", 3, spares=0)
    calm.launch(job, WORKER, "replica", calm.folder / "train", str(notes[-1]["step"]))
    calm.finishes("train")
    weights = {(note["step"], note["weights"]) for note in calm.steps("train")}
    assert {(note["step"], note["weights"]) for note in notes} == weights


def test_a_shrink_a_regrowth_and_a_move_of_every_rank_lose_no_step(new_site):
    site = new_site("abc", 1, spares=0, regrow_after_s=0)
    site.scheduler.fail("c0")
    site.train(Job("train", 2, slice_size=1, min_nodes=1), "replica", workers=2)
    before = site.trains("train")
    assert [note["node"] for note in before] == ["a0", "a0", "b0", "b0"]

    site.scheduler.fail("a0")
    shrunk = site.trains("train")
    assert processes(shrunk) == processes(before)[2:]
    assert [(note["rack"], note["slice"]) for note in shrunk] == [("b", 0)] * 2

    # The drain waits for a checkpoint, and no process outlives the move.
    site.scheduler.drain("b0")
    site.scheduler.repair("c0")
    assert [note["node"] for note in site.replaces("train", "b0")] == ["c0", "c0"]

    site.scheduler.undrain("b0")
    site.until(lambda: len(site.scheduler.nodes_of("train")) == 2, "a regrowth")
    assert [note["node"] for note in site.trains("train")] == ["c0", "c0", "b0", "b0"]
    assert_no_step_was_made_twice(site.steps("train"))

    # A checkpoint that is ahead of every rank wins in the next group.
    with_checkpoint(site, "torch.save(saved | {'step': 10**6}, path)")
    fault = site.folder / "train.3.error"
    fault.touch()
    site.until(lambda: site.steps("train")[-1]["step"] > 10**6, "the checkpoint's step")
    assert all(note["step"] > 10**6 for note in site.trains("train"))
    site.finishes("train")
    assert [(action.kind, action.cause) for action in site.actions] == [
        ("move", "drain"),
        ("grow", "regrowth"),
    ]


def test_a_sole_survivor_that_cannot_be_woken_saves_its_step_and_starts_again(new_site):
    site = new_site("a", 3, spares=1)
    site.train(Job("train", 2, slice_size=2), "replica")
    before = site.trains("train")
    fault = site.folder / "train.1.stuck"
    fault.touch()
    site.until(lambda: not fault.exists(), "a hang")
    site.kill("train", "a0")
    assert set(processes(site.replaces("train", "a0"))).isdisjoint(processes(before))
    assert_no_step_was_made_twice(site.steps("train"))


def with_checkpoint(site, code):
    """What `code` prints, given the checkpoint's `path` and its content as `saved`."""
    script = f"import sys, torch; path = sys.argv[1]; saved = torch.load(path); {code}"
    command = [*site.enter, PYTHON, "-c", script, site.folder / "train.pt"]
    return subprocess.check_output(command, text=True, timeout=180)


def test_no_step_is_lost_when_all_who_hold_the_state_are_told_to_end(new_site):
    site = new_site("ab", 2, spares=0)
    site.train(Job("train", 2, slice_size=2), "replica", silent_after_s=600)
    site.trains("train")

    # An eviction, in full flow.
    site.terminate("train", "a0", "a1")
    site.stop("train", "a0")
    site.stop("train", "a1")
    frozen = site.trains("train")[0]

    # A move, while rank 1 waits in a collective for a frozen rank 0.
    site.freeze("train", "a0")
    site.terminate("train", "a1")
    site.scheduler.fail("a0")
    assert [note["node"] for note in site.trains("train")] == ["b0", "b1"]

    # A stall, in which rank 1 has no group.
    log = site.path("train", "b1", "log")
    site.kill("train", "b0")
    site.scheduler.fail("a1", "b0")
    site.until(lambda: "regrouping" in log.read_text(), "the group's end")
    site.terminate("train", "b1")
    notes = [note for note in site.steps("train") if note["process"] != frozen["process"]]
    assert_no_step_was_made_twice(notes)

    site.thaw("train", "a0")
    site.terminate("train", "a0")
    last = max(note["step"] for note in notes if note["node"] == "b1")
    assert int(with_checkpoint(site, "print(saved['step'])")) == last


ENDING_SCRIPT = """
import os, signal, sys, torch
from rackslice.training import Replica

model = torch.nn.BatchNorm1d(1)
optimizer = torch.optim.SGD(model.parameters(), lr=1)
replica = Replica({"model": model, "optimizer": optimizer}, checkpoint=sys.argv[1])
restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])

def end():
    os.kill(os.getpid(), signal.SIGTERM)
    replica._membership.ended.wait()

def train():
    while replica.step < 3:
        with open(sys.argv[2], "a") as log:
            print(replica.step, int(model.num_batches_tracked), -int(model.bias), file=log)
        optimizer.zero_grad()
        model(torch.randn(2, 1)).mean().backward()
        if restarts == 1 and replica.step == 2:
            end()
        optimizer.step()
        if restarts == 0:
            end()
        replica.commit()

replica.run(train)
"""


def test_sigterm_lets_an_update_finish_and_undoes_a_step_that_has_not_reached_it(new_site):
    site = new_site("a", 1, spares=0)
    script, log = site.folder / "ending.py", site.folder / "begun"
    script.write_text(ENDING_SCRIPT)
    site.launch(Job("train", 1), script, site.folder / "train.pt", log)
    site.finishes("train")
    assert log.read_text().splitlines() == ["0 0 0", "1 1 1", "2 2 2", "2 2 2"]


FAULTY_SCRIPT = """
import os, sys, torch
from rackslice.training import Replica

restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
weight = torch.zeros(1, requires_grad=True)
state = {"optimizer": torch.optim.SGD([weight])} if restarts == 1 else {}

def train():
    with open(sys.argv[1], "a") as calls:
        calls.write(str(restarts))
    if restarts == 1:
        state["optimizer"].step()
    if restarts < 2:
        raise RuntimeError("a lasting fault")

Replica(state).run(train)
"""


def test_a_lasting_error_is_raised_and_so_is_one_that_spoils_the_state(new_site):
    site = new_site("a", 1, spares=0)
    (site.folder / "faulty.py").write_text(FAULTY_SCRIPT)
    site.launch(Job("train", 1), site.folder / "faulty.py", site.folder / "calls")
    site.finishes("train")
    assert (site.folder / "calls").read_text() == "00012"
    assert "between the optimizer's step and commit" in site.path("train", "a0", "log").read_text()


def test_a_checkpoint_with_no_folder_is_refused_before_the_first_step(new_site):
    site = new_site("a", 1, spares=0)
    site.launch(Job("train", 1), ROOT / "examples/training/train.py", "5", site.folder / "no/x.pt")
    log = site.path("train", "a0", "log")
    site.until(lambda: log.exists() and "no does not exist" in log.read_text(), "the error")
    assert "step 1," not in log.read_text()


def test_the_demonstration_trains_to_its_end(new_site):
    site = new_site("a", 1)
    # If it runs out of time, its namespace of processes ends with it.
    command = [*site.enter, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", PYTHON]
    result = subprocess.run(
        [*command, ROOT / "examples/training/demo.py"],
        env=site.environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert "rack-a [x 1 0]  rack-b [2 3 .]  step 80," in result.stdout
