"""Job logs."""

import json

import numpy as np
import pytest

from rackslice import InvalidValueError
from rackslice._formats.logs.jobs import read_job_sizes, read_jobs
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


QOS = "submit,duration,nodes,SegmentSize,QOS\n0,60,32,16,normal\n5,60,2,,Low\n9,60,4,0,spot\n"


def test_slice_sizes_and_the_qos_of_borrowers(write):
    plain = read_jobs(write(QOS))
    assert (plain.slice_size.tolist(), plain.preemptible) == ([16, 0, 0], None)
    assert "slice_size from 'SegmentSize'" in plain.reading
    assert "qos" not in plain.reading
    log = read_jobs(write(QOS), borrower_qos=["low", "SPOT"])
    assert log.preemptible.tolist() == [False, True, True]
    by_partition = write(QOS.replace("QOS", "Partition"))
    log = read_jobs(by_partition, columns={"qos": "Partition"}, borrower_qos=["spot"])
    assert log.preemptible.tolist() == [False, False, True]


def test_sacct_json_has_them_too(write):
    time = {"submission": 1709283600, "start": 1709283600, "elapsed": 5}
    job = {"job_id": 1, "time": time, "allocation_nodes": 8, "qos": "low", "segment_size": 4}
    log = read_jobs(write(json.dumps({"jobs": [job]})), borrower_qos=["low"])
    assert (log.slice_size[0], log.preemptible[0]) == (4, True)


@pytest.mark.parametrize(
    ("text", "qos", "cause"),
    [
        (QOS, "lwo", "no job has the QOS 'lwo'; it has 'low', 'normal', 'spot'"),
        (QOS.replace("QOS", "class"), "low", "needs a column of QOS"),
        (QOS.replace("Low", "scavenger+"), "scavenger-gpu", "is cut short"),
        (QOS.replace("16", "2.5"), "low", "is not whole"),
    ],
)
def test_a_qos_or_a_slice_size_that_cannot_be_used(write, text, qos, cause):
    assert_refused(lambda path: read_jobs(path, borrower_qos=[qos]), write(text), cause)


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


def test_each_field_says_its_column_and_unit(write):
    text = "Arrival;Run time (min);GPUs;Walltime;Colour\n31.01.2025 08:00;90;8;02:00:00;red\n"
    log = read_jobs(write(text))
    assert log.reading == (
        "read submit from 'Arrival' (dates, dmy), duration from 'Run time (min)' (minutes), "
        "gpus from 'GPUs', limit from 'Walltime' (h:m:s)"
    )
    assert log.origin_s == 1_738_310_400


def test_swf_is_dated_by_its_header(write):
    row = "1 30 0 600 4 -1 -1 4 7200 -1 1 1 1 -1 1 -1 -1 -1"
    assert read_jobs(write(f"; UnixStartTime: 1750000000\n{row}")).origin_s == 1_750_000_030
    assert read_jobs(write(row)).origin_s is None


def test_gpus_for_each_node_are_no_total(write):
    text = "submit,duration,nodes,gpus\n0,9,1,8\n0,9,32,8\n"
    assert_refused(read_jobs, write(text), "'8'", "cannot be the total GPUs of 32 nodes", line=3)
    log = read_jobs(write(text + "0,9,16,64\n"))
    assert log.notes == ("kept 1 job with fewer GPUs than nodes",)


def test_a_duration_in_another_unit_is_a_question(write):
    path = write("start,end,runtime,nodes\n2025-05-01 06:00,2025-05-01 08:00,2,1\n")
    assert_refused(read_jobs, path, "seems to be hours", "--job-time-unit h or s")
    assert read_jobs(path, time_unit="h").duration_s.tolist() == [7200]


def test_an_end_is_not_taken_for_a_duration(write):
    text = "gpus,creation_time,scheduled_time,{}\n8,1750000000,1750000100,1750000700\n"
    assert read_jobs(write(text.format("deletion_time"))).duration_s.tolist() == [600]
    path = write(text.format("gone"))
    assert_refused(read_jobs, path, "end=COLUMN", line=1)
    assert_refused(read_jobs, path, "map it as end", columns={"duration": "gone"})
    assert read_jobs(path, columns={"end": "gone"}).duration_s.tolist() == [600]


def test_ids_that_are_cut_before_their_step(write):
    rows = ["90000001_200 {} 16 01:00:00", "90000001_20+ {} 1", "90000001_20+ {} 8 01:00:00"]
    lines = ["JobID Start Elapsed NNodes Timelimit", *rows]
    cells = [[*line.format("2025-05-01 00:10:00").split(), ""] for line in lines]
    log = read_jobs(write("\n".join("|".join(row[:5]) for row in cells)))
    assert (sorted(log.nodes), log.skipped) == ([8, 16], {"a job step": 1})
    no_limit = write("\n".join(" ".join(row[:4]) for row in cells))
    assert_refused(read_jobs, no_limit, "cut short", "--parsable2", line=3)


@pytest.mark.parametrize("delimiter", "|;,\t")
def test_a_delimiter_in_free_text(write, delimiter):
    def read(header, *rows):
        return read_jobs(write("\n".join([header, *rows]).replace("|", delimiter)))

    log = read("JobName|Constraints|Submit|ElapsedRaw|NNodes", "a||0|5|2", "b|c|h100|h200|1|5|4")
    assert (log.nodes.tolist(), log.skipped) == ([2, 4], {})
    log = read("JobName|Submit|ElapsedRaw|NNodes|Constraints", "a|0|5|2|", "b|1|5|4|h100|h200")
    assert log.nodes.tolist() == [2]
    assert log.skipped == {f"a name or a comment has a {delimiter!r} in it": 1}


def test_commas_in_a_list_of_tres(write):
    log = read_jobs(write("Submit,AllocTRES,ElapsedRaw\n0,cpu=8,gres/gpu=8,node=2,5\n"))
    assert (log.nodes[0], log.gpus[0], log.duration_s[0]) == (2, 8, 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("7|ann|2025-05-01T06:00:00|00:10:00|2|COMPLETED", "has no header"),
        ("7 ann 2025-05-01T06:00:00 00:10:00 2 COMPLETED", "has no header"),
        ("Submit;~Elapsed;~NNodes\n0;~00:10:00;~2", "separated by ';~'"),
        ("Submit^|Elapsed^|NNodes\n0^|00:10:00^|2", "separated by '^|'"),
        ("Submit::Elapsed::NNodes\n0::5::2", "separated by commas, semicolons"),
    ],
)
def test_the_message_names_the_cause(write, text, cause):
    assert_refused(read_jobs, write(text), cause)
