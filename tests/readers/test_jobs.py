"""Job logs."""

import json

import numpy as np
import pytest

from rackslice import InvalidValueError
from rackslice._readers.jobs import read_job_sizes, read_jobs
from tests.readers.support import FILES, assert_refused, columns_of


def test_a_table():
    log = read_jobs(FILES / "jobs.csv")
    assert log.submit_s.tolist() == [0, 102_615, 1_177_199, 4_720_200]
    assert log.duration_s.tolist() == [3600.5, 86400, 45.25, 1234.75]
    assert (log.nodes.tolist(), log.gpus.tolist()) == ([16, 256, 1, 2], [64, 1024, 1, 8])
    assert log.priority.tolist() == [0, 10, -1, 0]
    assert log.preemptible.tolist() == [False, False, True, True]
    assert log.notes == ()


def test_sacct():
    log = read_jobs(FILES / "sacct.txt")
    assert log.submit_s.tolist() == [0, 600, 10_800]
    assert log.duration_s.tolist() == [49 * 3600, 30, 3600]
    assert (log.nodes.tolist(), log.gpus.tolist()) == ([32, 1, 1024], [128, 1, 4096])
    np.testing.assert_equal(log.limit_s, [3 * 86400, np.nan, 600])
    assert log.skipped == {"a job step": 1, "never started": 1, "no GPUs": 1}
    assert "1 job still running" in log.notes[0]


def test_sacct_in_aligned_columns(write):
    text = """\
JobID           JobName              Submit ElapsedRaw   NNodes TimelimitRaw  AllocTRES
------------ ---------- ------------------- ---------- -------- ------------ ----------
7            my big job 2024-03-01T09:00:00         90       16           10
7.bat+                  2024-03-01T09:00:00         90        1
"""
    log = read_jobs(write(text))
    assert (log.duration_s.tolist(), log.limit_s.tolist(), log.gpus.tolist()) == ([90], [600], [0])
    assert_refused(read_jobs, write(text.replace("10\n", "10 billing=4+\n")), "--parsable2", line=3)


@pytest.mark.parametrize("limit", [10, {"set": True, "infinite": False, "number": 10}])
def test_sacct_json(write, limit):
    time = {"submission": 1709283600, "start": 1709283600, "end": 0, "elapsed": 5, "limit": limit}
    tres = {"allocated": [{"type": "gres", "name": "gpu", "count": 8}]}
    job = {"job_id": 1, "time": time, "allocation_nodes": 2, "tres": tres}
    log = read_jobs(write(json.dumps({"jobs": [job]})))
    assert (log.duration_s[0], log.limit_s[0], log.nodes[0], log.gpus[0]) == (5, 600, 2, 8)


def test_sacct_default_output_says_what_to_run(write):
    path = write("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|p|x|4|FAILED|1:0")
    assert_refused(read_jobs, path, "no column for submit", "sacct -aXP", line=1)


def test_swf(write):
    log = read_jobs(FILES / "jobs.swf")
    assert (log.nodes.tolist(), log.duration_s.tolist()) == ([16, 2], [3600, 120])
    np.testing.assert_equal(log.limit_s, [7200, np.nan])
    assert log.skipped == {"no run time": 1}
    text = (FILES / "jobs.swf").read_text()
    assert_refused(read_jobs, write(text + "4 100 0"), "3 fields", line=7)
    piece = "1 0 10 600 64 -1 -1 64 7200 -1 2 1 1 -1 1 -1 -1 -1"
    assert columns_of(read_jobs(write(text + piece))) == columns_of(log)


def test_columns_may_be_mapped(write):
    path = write("when,took,size,duration\n0,2,16,x\n")
    assert_refused(read_jobs, path, "'when'", "--job-column submit=COLUMN", line=1)
    columns = {"submit": "When", "duration": "took", "nodes": "size"}
    assert read_jobs(path, columns=columns, time_unit="h").duration_s.tolist() == [7200]
    assert_refused(read_jobs, path, "no column is named 'x'", columns=columns | {"nodes": "x"})
    with pytest.raises(InvalidValueError, match="did you mean 'nodes'"):
        read_jobs(path, columns={"node": "size"})


def test_jobs_submitted_together_go_by_id(write):
    log = read_jobs(write("id,submit,duration,nodes\n10,0,1,1\n9,0,1,2\n11,0,1,3\n"))
    assert log.nodes.tolist() == [2, 1, 3]


def test_a_size_without_its_gpu_time_is_skipped_and_not_taken_for_zero(write):
    sizes = read_job_sizes(write("gpus,jobs,gpu_seconds\n1,5,\n8,2,1600\n"))
    assert (sizes.gpus.tolist(), sizes.skipped) == ([8], {"no GPU time": 1})


def test_unusable_rows_are_counted(write):
    text = "submit,duration,gpus\n0,1,0.5\n,1,1\n0,n/a,1\n0,-5,1\n0,1,0\n0,1,\n"
    log = read_jobs(write(text))
    assert log.gpus.tolist() == [1]
    assert sum(log.skipped.values()) == 5
    assert "skipped 1 row: a negative run time (first on line 5)" in log.notes
    assert_refused(read_jobs, write("submit,duration,gpus\n0,,1"), "no jobs", "no run time")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("soon,1,1", "'soon' in column 'submit' is not a time"),
        ("2024-02-30,1,1", "is not a time"),
        ("0,long,1", "is not a duration"),
        ("0,1e300,1", "too large"),
        ("0,1,2.5", "is not whole"),
        ("0,1,1_0", "is not a whole number"),
        ("0,1,99999999999", "too large"),
    ],
)
def test_a_wrong_cell_names_its_line(write, row, cause):
    path = write("submit,duration,nodes\n" + "0,1,1\n" * 1200 + row)
    assert_refused(read_jobs, path, cause, line=1202)
