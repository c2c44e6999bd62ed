"""Fault logs."""

import json

from rackslice._readers.faults import read_faults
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
