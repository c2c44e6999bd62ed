"""Tables in .xlsx workbooks."""

import io
import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pytest

from rackslice._formats.fleet import read_fleet, read_health
from rackslice._formats.logs.faults import read_faults
from rackslice._formats.logs.jobs import read_jobs
from rackslice._formats.text import limits
from tests.readers.support import assert_refused, racks_of

MONDAY = datetime(2025, 6, 2, 8)


@pytest.fixture
def workbook(write):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = "hidden" if title == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
        book.save(content := io.BytesIO())
        return write(content.getvalue())

    return save


def test_cells_keep_their_types(workbook):
    rows = [
        ["Jobs of June"],
        [],
        ["Submit", "Duration", "Nodes", "Preemptible"],
        [MONDAY, timedelta(hours=50), 16, False],
        [MONDAY + timedelta(minutes=1), time(1, 30), 2.0, True, "a remark beside the table"],
        [MONDAY + timedelta(days=1), 1.234, 1],
    ]
    log = read_jobs(workbook(jobs=rows))
    assert log.submit_s.tolist() == [0, 60, 86_400]
    assert log.duration_s.tolist() == [180_000, 5400, 1.234]
    assert (log.nodes.tolist(), log.preemptible.tolist()) == ([16, 2, 1], [False, True, False])


def test_every_reader_takes_one(workbook):
    path = workbook(nodes=[["node", "rack", "state"], ["n[1,2]", 7, "idle"], ["n3", 8, "down"]])
    assert racks_of(path) == {"7": ["n1", "n2"], "8": ["n3"]}
    assert read_health(path).failed == {"n3"}
    path = workbook(faults=[["node", "start", "end"], ["n1", MONDAY, MONDAY + timedelta(hours=2)]])
    assert read_faults(path).end_s.tolist() == [7200]


def test_the_first_visible_sheet_with_cells_is_read_and_named(workbook):
    old, new, other = ([["node", "rack"], [node, "a"]] for node in ("old", "new", "other"))
    fleet = read_fleet(workbook(blank=[], hidden=old, fleet=new, more=other))
    assert fleet.topology.nodes == ("new",)
    assert fleet.notes == ("read only the sheet 'fleet', of 3 sheets",)


def test_a_cell_that_is_merged_downward_holds_for_each_row(workbook):
    rows = [["Fleet"], ["node", "rack"], ["n1", "a"], ["n2"], ["n3"], ["n4", "b"], ["n5"]]
    path = workbook(nodes=rows)
    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()))
    for cells in ("A1:B1", "B3:B5", "B6:B9"):
        book["nodes"].merge_cells(cells)
    book.save(path)
    assert racks_of(path) == {"a": ["n1", "n2", "n3"], "b": ["n4", "n5"]}


def test_an_error_gives_the_sheets_row(workbook):
    path = workbook(jobs=[[], ["submit", "duration", "nodes"], [], [0, "long", 1]])
    assert_refused(read_jobs, path, "'long'", line=4)


def test_what_is_no_table(workbook, write, monkeypatch):
    assert_refused(read_jobs, workbook(blank=[]), "the workbook is empty")
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packer:
        packer.writestr("jobs.csv", "submit,duration,nodes\n0,1,1\n")
    assert_refused(read_jobs, write(archive.getvalue()), "a zip archive", "unpack it")
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 30_000)
    assert_refused(read_jobs, workbook(jobs=[["a" * 30_000]]), "limit of 30,000 bytes")
