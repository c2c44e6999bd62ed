"""The adapter starts on what the first release left behind, and touches no job.

`release-1` has the jobs and the state file of that release's adapter, run on the model of Slurm.
"""

import json
import shutil
from pathlib import Path

import pytest

from rackslice import Scheduler
from tests.slurm.model import ModelJob
from tests.slurm.stage import Stage

STORED = Path(__file__).with_name("release-1")


@pytest.mark.parametrize("has_state", [True, False])
def test_no_job_is_touched(monkeypatch, tmp_path, has_state):
    stored, state = json.loads((STORED / "slurm.json").read_text()), tmp_path / "state"
    if has_state:
        shutil.copy(STORED / "state", state)
    stage = Stage(monkeypatch, racks=4, state=state)
    slurm = stage.slurm
    slurm.now, slurm.jobs = stored["now"], {it["id"]: ModelJob(**it) for it in stored["jobs"]}
    slurm.down, slurm.drained, slurm.silent = (
        set(stored[flag]) for flag in ("down", "drained", "silent")
    )
    stage.wait(600, step_s=10)
    assert stage.log("action") == stage.log("error") == []
    # Jobs that wait do so in the queue's reservation now, and 10 is told that it was not held.
    touched = {job.id for command in slurm.changes for job in slurm.jobs_in(command)}
    assert touched == {"8", "9", "10"}
    for job in stored["jobs"]:
        now = slurm.jobs[job["id"]]
        if now.id in ("8", "9"):
            assert now.note.partition(":")[0] == job["note"].partition(":")[0]
            assert (now.state, now.reservation, now.held) == ("PENDING", "rackslice-queue", False)
        else:
            assert now == ModelJob(**job | ({"note": now.note} if now.id == "10" else {}))
    assert Scheduler.restore(state.read_bytes()).node(stored["repaired"]).failures == has_state

    # The release had put a drain's deadline on the silent node.
    slurm.drained.clear()
    stage.wait(7200, step_s=100)
    assert slurm.jobs["1"].restarts == 1

    slurm.resume(*slurm.down)
    stage.wait(3)
    assert slurm.jobs["2"].state == "RUNNING"
