"""Fault logs."""

import json

import pytest

from rackslice._formats.logs.faults import read_faults
from tests.readers.support import FILES, assert_refused, columns_of

HOUR_S = 3600


def outages(log, unit_s=1):
    rows = zip(log.node, log.start_s / unit_s, log.end_s / unit_s, strict=True)
    return [(log.names[node], start, end) for node, start, end in rows]


def test_a_table():
    log = read_faults(FILES / "faults.csv")
    assert outages(log)[0] == ("n1", 0, 6.5 * HOUR_S)
    assert (log.names, log.faults, log.span_s) == (("n1", "n2"), 3, log.end_s[-1])


def test_events_are_in_days_from_the_logs_own_zero(write):
    log = read_faults(FILES / "events.json")
    assert outages(log, 24 * HOUR_S) == [("a", 0.5, 2), ("b", 1.25, 1.25)]
    backwards = json.dumps(json.loads((FILES / "events.json").read_text())[::-1])
    assert columns_of(read_faults(write(backwards))) == columns_of(log)


def test_unpaired_events(write):
    log = read_faults(write("node,time,event\na,1,up\na,2,down\nb,3,down\nb,9,up\n"))
    assert outages(log) == [("a", 2, 9), ("b", 3, 9)]
    assert log.skipped == {"the end of a fault that never started": 1}
    assert_refused(read_faults, write("node,time,event\na,1,sideways"), "'sideways'", line=2)


@pytest.mark.parametrize(("last_end", "is_noted"), [("01-31", False), ("", False), ("07-01", True)])
def test_one_slow_repair_that_draws_the_log_out_is_noted(write, last_end, is_noted):
    rows = [f"n{day},2026-01-{day:02},2026-01-{day + 1:02}" for day in range(1, 30)]
    slow = f"slow,2026-01-15,{last_end and '2026-' + last_end}"
    log = read_faults(write("\n".join(["node,start,end", *rows, slow])))
    assert any("in the last 153 of its 181 days" in note for note in log.notes) == is_noted
    assert any("calm" in note for note in log.notes) == is_noted


def test_sacctmgr(write):
    log = read_faults(FILES / "sacctmgr.txt")
    assert outages(log, HOUR_S) == [("n1", 0, 3), ("n2", 2, 3)]
    assert list(log.skipped.values()) == [1, 1]
    cut = (FILES / "sacctmgr.txt").read_text().replace("n2 ", "n2+")
    assert_refused(read_faults, write(cut), "--parsable2", line=7)


def test_sacctmgr_parsable(write):
    text = "NodeName|Start|End|Reason|State|\nn1|2024-03-01T09:00:00|2024-03-01T10:00:00|a|b|DOWN|"
    assert outages(read_faults(write(text)), HOUR_S) == [("n1", 0, 1)]


def test_overlaps_merge_and_hostlists_expand(write):
    log = read_faults(write("node,start,end\nn[1-2],0,10\nn1,5,20\nn1,20,30\nn2,9,8\n"))
    assert outages(log) == [("n1", 0, 20), ("n2", 0, 10), ("n1", 20, 30)]
    assert (log.faults, log.skipped) == (4, {"it ends before it starts": 1})


def test_columns_may_be_mapped(write):
    path = write("box,broke,Downtime (h)\nn1,60,2\n")
    assert_refused(read_faults, path, "--fault-column node=COLUMN", line=1)
    log = read_faults(path, columns={"node": "box", "start": "broke"})
    assert outages(log) == [("n1", 60, 7260)]
    assert log.reading == (
        "read node from 'box', start from 'broke' (seconds, assumed), "
        "duration from 'Downtime (h)' (hours)"
    )


def test_a_count_of_nodes_is_no_name(write):
    path = write("Nodes;Number;From;To\n64;3;0;10\n64;5;0;20\n")
    assert_refused(read_faults, path, "a count of nodes", "--fault-column node=COLUMN", line=2)
    assert outages(read_faults(path, columns={"node": "number"})) == [("3", 0, 10), ("5", 0, 20)]
    assert read_faults(path, columns={"node": "nodes"}).names == ("64",)
    assert read_faults(write("node,start,end\n3,0,10\n")).names == ("3",)


@pytest.mark.parametrize(("unit", "length"), [("min", 360), ("h", 6), ("ms", 21_600_000)])
def test_a_duration_that_other_times_contradict_needs_its_unit(write, unit, length):
    row = {
        "host": "c1",
        "start": "2025-05-01 06:00",
        "back": "2025-05-01 12:00",
        "downtime": length,
    }
    for text in (json.dumps([row]), f"{','.join(row)}\n{','.join(map(str, row.values()))}"):
        assert_refused(read_faults, write(text), "to 'back'", f"--fault-time-unit {unit} or s")
        assert outages(read_faults(write(text), time_unit=unit), HOUR_S) == [("c1", 0, 6)]


def test_seconds_stay_the_default_and_are_reported(write):
    log = read_faults(write("node,start,back,duration\nc1,2025-05-01 06:00,2025-05-01 07:00,3600"))
    assert outages(log, HOUR_S) == [("c1", 0, 1)]
    assert log.reading.endswith("(dates), duration from 'duration' (seconds, assumed)")


@pytest.mark.parametrize(
    ("heading", "up", "down"),
    [("event", "UP", "DOWN"), ("Status", "ok", "failed"), ("type", "Available", "Unavailable")],
)
def test_time_in_service_is_no_outage_but_is_part_of_the_log(write, heading, up, down):
    rows = [("c1", up, 0, 5), ("c1", down, 5, 7), ("c2", up, 0, 9)]
    lines = [f"{n},{s},2025-05-01 0{a}:00,2025-05-01 0{b}:00" for n, s, a, b in rows]
    log = read_faults(write("\n".join([f"node,{heading},start,end", *lines])))
    assert (outages(log, HOUR_S), log.span_s) == ([("c1", 5, 7)], 9 * HOUR_S)
    assert log.skipped == {"the node was up": 2}


def test_words_that_need_not_mean_up(write):
    tickets = "node,status,event,start,end\nc1,active,repair,0,5\nc2,ok,end,1,5\n"
    assert len(read_faults(write(tickets))) == 2
    assert len(read_faults(write("node,type,start,end\nc1,0,0,5\nc1,1,8,9\n"))) == 2
    in_turn = write("node,event_type,start,end\nc1,1,0,5\nc1,0,5,9\n")
    assert_refused(read_faults, in_turn, "'event_type'", "write 'up' and 'down'")
    assert_refused(read_faults, write("node,event,start,end\nc1,up,0,5"), "the node was up")


def test_a_header_in_a_comment(write):
    text = "# node_name event_start_time event_stop_time\nc1\t1750000000000\t1750000060000\n"
    log = read_faults(write(text))
    assert (outages(log), log.origin_s) == ([("c1", 0, 60)], 1_750_000_000)
    assert "'event_stop_time' (milliseconds since 1970)" in log.reading
    unknown = write("# box broke mended\nc1\t5\t9\n")
    assert_refused(read_faults, unknown, "among 'box', 'broke', 'mended'", line=1)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("node start end\nc1 Jun04 10:00 Jun04 11:00", 2, "a cell has a space in it"),
        ("node,start,end\nc1,Jun04 10:00,Jun04 11:00", 2, "has no year"),
        ("node,start,end\nc1,04/06 10:00,04/06 11:00", 2, "has no year"),
        ("node start end\nc1,5,9", 2, "separated by spaces, the row by commas"),
        ("c1,down,2025-05-01,2025-05-02", 1, "has no header"),
        ("node,start\nc1,5", 1, "end=COLUMN, or duration=COLUMN"),
        ("node,start,duration\n", None, "no faults"),
    ],
)
def test_the_message_names_the_cause(write, text, line, cause):
    assert_refused(read_faults, write(text), cause, line=line)
