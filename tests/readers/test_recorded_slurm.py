"""What a real Slurm 22.05.8 with slurmdbd printed after a few jobs and some nodes going down."""

import pytest

from rackslice._formats.fleet import read_health
from rackslice._formats.logs.faults import read_faults
from rackslice._formats.logs.jobs import read_jobs
from tests.readers.support import FILES

RECORDED = FILES / "slurm-22.05"


@pytest.mark.parametrize("name", ["sacct.txt", "sacct-parsable2.txt"])
def test_sacct(name):
    log = read_jobs(RECORDED / name)
    assert (log.nodes.tolist(), log.gpus.tolist()) == ([2, 1, 1, 2], [8, 1, 1, 8])
    assert log.duration_s[:3].tolist() == [3, 2, 2]
    assert log.limit_s[[0, 3]].tolist() == [600, 2 * 86400]
    assert log.skipped == {"a job step": 6, "no GPUs": 1}


@pytest.mark.parametrize("name", ["sacctmgr-show-event.txt", "sacctmgr-parsable-show-event.txt"])
def test_sacctmgr(name):
    log = read_faults(RECORDED / name)
    assert (log.names, log.faults) == (("n030", "n031", "n032", "n033"), 5)
    assert (log.start_s.tolist(), log.end_s.tolist()) == ([0, 2, 2, 2], [4, 4, 4, 4])


@pytest.mark.parametrize("name", ["sinfo-l.txt", "sinfo-h.txt", "sinfo-Rl.txt"])
def test_sinfo(name):
    health = read_health(RECORDED / name)
    assert (health.failed, health.draining) == ({"n032", "n033"}, {"n030", "n040"})
    assert "n040" in health.busy
