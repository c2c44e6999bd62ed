"""The table that `kubectl get nodes` prints."""

import pytest

from rackslice._formats.fleet import read_fleet
from tests.readers.support import assert_refused, racks_of

CLIQUE = "nvidia.com/gpu.clique"
NODES = [
    ("head", "Ready", ""),
    ("w1", "Ready", "f00d.7"),
    ("w2", "NotReady", "f00d.7"),
    ("w3", "Ready", "beef.7"),
]
RACKS = {"f00d.7": ["w1", "w2"], "beef.7": ["w3"]}


def rows(headings, cells):
    body = [[name, state, "<none>", "3h", "v1.33.0", *cells(rack)] for name, state, rack in NODES]
    return [["NAME", "STATUS", "ROLES", "AGE", "VERSION", *headings], *body]


def aligned(table):
    widths = [max(map(len, column)) + 3 for column in zip(*table, strict=True)]
    return "\n".join("".join(map(str.ljust, row, widths)).rstrip() for row in table)


def labels(rack):
    return [f"kubernetes.io/os=linux,{CLIQUE}={rack},a.io/hall=h" if rack else "a.io/hall=h"]


@pytest.mark.parametrize("separator", [None, " ", "\t", ",", ";", "|"])
@pytest.mark.parametrize(
    "table", [rows(["GPU.CLIQUE"], lambda rack: [rack]), rows(["LABELS"], labels)]
)
def test_racks_and_health(write, table, separator):
    text = "\n".join(map(separator.join, table)) if separator else aligned(table)
    assert racks_of(write(text)) == racks_of(write(text), levels=[CLIQUE]) == RACKS
    fleet = read_fleet(write(text))
    assert fleet.health.failed == {"w2"}
    assert "gpu.clique', state from 'status'" in fleet.reading.lower()
    assert len(read_fleet(write(text.upper())).topology.racks) == 2


def test_wide_output_has_spaces_and_empty_cells(write):
    table = rows(["OS-IMAGE", "GPU.CLIQUE", "HALL"], lambda rack: ["Debian 13", rack, "h"])
    assert racks_of(write(aligned(table)), levels=[CLIQUE]) == RACKS
    racks = racks_of(write(aligned(table)), levels=["a.io/hall", CLIQUE])
    assert list(racks) == ["h/f00d.7", "h/beef.7"]


def test_custom_columns_mark_a_missing_label(write):
    assert racks_of(write("NAME CLIQUE\nhead <none>\nw1 a\n")) == {"a": ["w1"]}


def test_versions_and_ages_are_no_racks(write):
    assert_refused(read_fleet, write(aligned(rows([], lambda _: []))), "no labels", "-o json")
    unknown = write(aligned(rows(["LABELS"], lambda _: ["a.io/hall=h"])))
    assert_refused(read_fleet, unknown, "no node has a known rack label")
