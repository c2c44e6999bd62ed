"""Tables of nodes, racks and higher levels."""

import pytest

from rackslice import InvalidTypeError, InvalidValueError, read_topology
from rackslice._formats.fleet import read_fleet
from tests.readers.support import FILES, assert_refused, racks_of

RACKS = {"x/a": ["n1", "n2"], "y/a": ["n3"]}


def test_states_and_gpus_are_read_too():
    fleet = read_fleet(FILES / "fleet.csv")
    assert list(fleet.topology.racks) == ["east/r1", "east/r2", "Zürich/r1"]
    health = fleet.health
    assert (health.failed, health.draining, health.busy) == ({"n2"}, {"n4"}, {"n5"})
    assert fleet.notes == ()


@pytest.mark.parametrize(
    "text",
    [
        "block,rack,node\nx,a,n1\nx,a,n2\ny,a,n3",
        'Rack ID,Nodes,Pod,Serial\na,"n[1,2]",x,1\na,n3,y,2',
        "Nodes by rack\n\nHost Name;Rack;Zone\nn1;a;x\nn2;A;x.\nn3;a;y",
        "# node rack block\nn1 a x\nn2  a x\n# spare\nn3 a y",
        "| node | rack | row |\n|---|---|---|\n| n1 | a | x |\n| n2 | a | x |\n| n3 | a | y |",
        " node | rack | row\n------+------+----\n n1 | a | x\n n2 | a | x\n n3 | a | y\n(3 rows)",
        '{"node": "n[1-2]", "rack": "a", "block": "x"}\n{"node": "n3", "rack": "a", "block": "y"}',
        "- {nodes: [n1, n2], rack: a, block: x}\n- {nodes: n3, rack: a, block: y}",
    ],
)
def test_layouts(write, text):
    assert racks_of(write(text)) == RACKS


def test_unknown_headings_are_ordered_by_their_content(write):
    fleet = read_fleet(write("ip,ASW,PSW\nn1,a,x\nn2,a,x\nn3,b,x\n"))
    assert list(fleet.topology.racks) == ["x/a", "x/b"]
    assert fleet.notes == ("read the columns 'PSW', 'ASW' as levels, the last being the rack",)


def test_columns_may_be_named(write):
    path = write("box,cab,aisle\nn1,a,x\nn2,a,x\nn3,a,y\n")
    assert_refused(read_fleet, path, "'box'", "--node-column", line=1)
    assert_refused(read_fleet, path, "named 'isle'", line=1, node_column="box", levels=["isle"])
    assert racks_of(path, node_column="Box", levels=["AISLE", "cab"]) == RACKS


def test_nothing_is_dropped_silently(write):
    fleet = read_fleet(write("node,rack,colour\nn1,a,red\nn1,a,red\nn2,,red\n,a,red\n"))
    assert fleet.topology.nodes == ("n1",)
    assert [note.partition(";")[0] for note in fleet.notes] == [
        "ignored the columns 'colour'",
        "skipped 1 row: no node (first on line 5)",
        "skipped 1 row: no rack (first on line 4)",
        "skipped 1 repeat of nodes listed before",
    ]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("node,rack\nn0,a\nn1,a\nn2,b\n\nn1,b", 6, "'a' (line 3) and 'b'"),
        ("node,rack\nn1,a,extra", 2, "3 cells, but the header has 2"),
        ("node,rack\nn1,a\nn2", 3, "1 cell, but the header has 2"),
        ('node,rack\nn1,"a\nn2,b\n', 2, "quote is not closed"),
        ("node,rack,block\nn1,a,", 2, "nothing in column 'block'"),
        ("node,rack\nn[1-9999999999],a", 2, "8,388,608"),
        ("node,rack\n" + "n[1-100],a\n" * 84_000, 2, "8,388,608"),
        ("node,rack\nn[1-8000000],a", 2, "limit of 128"),
        ("node,rack\n" + "é" * 600 + ",a", 2, "1,024 bytes"),
        ("node,p,q\nn1,a,x\nn2,b,x\nn3,c,y\nn4,a,y", 1, "--levels"),
        ("rack,nodes\na,18\nb,16", 2, "looks like a count of nodes"),
        ("c1,f00d\nc2,f00d", 1, "has no header"),
        ("ash: east\nelm: east", None, "write a table of node,rack"),
        ("node,rack\n", None, "no racks"),
        ("hello", None, "no racks"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_wrong_tables(write, text, line, cause):
    assert_refused(read_fleet, write(text), cause, line=line)


def test_wrong_arguments():
    path = FILES / "fleet.csv"
    for arguments in ({"levels": [1]}, {"node_column": 1}, {"rack_size": "18"}):
        with pytest.raises(InvalidTypeError):
            read_topology(path, **arguments)
    for arguments in ({"levels": ["rack", "rack"]}, {"gpus_per_node": 17}, {"rack_size": 0}):
        with pytest.raises(InvalidValueError):
            read_topology(path, **arguments)
    with pytest.raises(InvalidTypeError):
        read_topology(0)
