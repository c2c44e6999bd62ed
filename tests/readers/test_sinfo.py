"""Node health in the shapes that Slurm prints."""

import json

import pytest

from rackslice._formats.fleet import read_health
from rackslice._formats.states import node_state
from tests.readers.support import FILES, assert_refused


@pytest.mark.parametrize(
    ("states", "meaning"),
    [
        ("idle IDLE idle~ idle# idle- plnd IDLE+CLOUD+POWERED_DOWN powered_dow", "..."),
        ("down down* idle* DOWN+NOT_RESPONDING fail inval unk* futr reboot_issu", "f.."),
        ("drain drained maint idle$ IDLE+DRAIN reboot_requ idle% idle!", ".d."),
        ("alloc allocated+ mix- MIXED comp resv blocked", "..b"),
        ("drng draining MIXED+DRAIN", ".db"),
        ("drain* boot^", "fd."),
    ],
)
def test_states(states, meaning):
    for state in states.split():
        assert node_state(state) == (*(letter != "." for letter in meaning), True), state


def test_the_default_output():
    health = read_health(FILES / "sinfo.txt")
    assert (health.failed, health.draining) == ({"n001", "n019"}, {"n020"})
    assert (len(health.listed), len(health.busy)) == (71, 17)


@pytest.mark.parametrize(
    "text",
    [
        "n1 down*\nn2 down*\nblock3 idle",
        "p* down 30:00 2 down* n[1-2]\nq up infinite 1 idle n3",
        '"n[1,2]","down"\n"n3","idle"\n,',
        "NODELIST|STATE\nn[1,2]|down\nn3|idle\nn3|idle",
        "Fri Mar  1 09:00:00 2024\nNODELIST NODES PARTITION STATE CPUS REASON\n"
        "n1 1 p* down* 4 Not responding\nn2 1 p* down 4 bad GPU\nn3 1 p* idle 4 none",
        "REASON USER TIMESTAMP NODELIST\nNot responding slurm 2024-03-01T09:00:00 n[1-2]",
        "REASON USER TIMESTAMP STATE NODELIST\nit is idle root(0) 2024-03-01T09:00:00 down n[1-2]",
        "Not responding slurm 2024-03-01T09:00:00 n1\nlink is idle root 2024-03-01T09:00:00 n2",
        "is down root(0) 2024-03-01T09:00:00 drain n3\nok root(0) 2024-03-01T09:00:00 down* n[1-2]",
        "NodeName=n1 Arch=aarch64\n   State=DOWN+NOT_RESPONDING NextState=IDLE\n\n"
        "NodeName=n2 State=DOWN Reason=State=IDLE\nNodeName=n3 State=IDLE",
        json.dumps({"sinfo": [{"node": {"state": ["DOWN"]}, "nodes": {"nodes": ["n1", "n2"]}}]}),
        json.dumps(
            {
                "nodes": [
                    {"name": "n1", "state": "idle", "state_flags": ["NOT_RESPONDING"]},
                    {"name": "n2", "state": ["DOWN"]},
                ]
            }
        ),
    ],
    ids=lambda value: value[:20],
)
def test_other_shapes(write, text):
    assert read_health(write(text)).failed == {"n1", "n2"}


def test_an_unknown_state_is_down_and_reported(write):
    health = read_health(write("node,state\nn1,melted\nn2,idle\n"))
    assert health.failed == {"n1"}
    assert health.notes == ("counted 1 node in the unknown state 'melted' as down",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("node,state\nn1,melted\n", "no state is known, such as 'melted'"),
        ("NodeName=n[1-4] CPUs=144\n", "no node has a State"),
        ('{"nodes": [{"colour": "red"}]}', "no state is known"),
        ("n1 red\nn2 blue\n", "a column of nodes and one of states"),
        ("idle\ndown\n", "a column of nodes and one of states"),
        ("p 1 down c1\np 1 down\np 1 idle c3\n", "a column of nodes and one of states"),
        (";;;\n", "no nodes with a state"),
    ],
)
def test_a_file_with_nothing_known_is_refused(write, text, cause):
    assert_refused(read_health, write(text), cause)


@pytest.mark.parametrize("separator", [" ", "   ", "\t", "|", ",", ";", ", "])
@pytest.mark.parametrize(
    "row",
    [
        "{node} {state}",
        "{node} {state} batch",
        "{node} {state} cloud",
        "{node} {state} up",
        "{node} {state} a100",
        "{state} {node} batch",
        "maint up infinite 1 {state} {node}",
        "batch {node} 0/4/0/4 {state} gpu:4 (null)",
        "{node} 144 {state} {reason}",
        "{reason} {node} {state}",
    ],
)
def test_without_a_header_the_columns_may_be_in_any_order(write, row, separator):
    rows = [("c7", "down*", "is idle"), ("c8", "idle", "none"), ("c[9,10]", "mix", "none")]
    form = row.replace(" ", separator)
    text = "\r\n".join(form.format(node=n, state=s, reason=r) for n, s, r in rows)
    for nodes in (frozenset(), {"c7", "c8", "c9", "c10"}):
        health = read_health(write(text), nodes)
        assert (health.failed, health.busy) == ({"c7"}, {"c9", "c10"})
        assert (health.listed, health.draining) == ({"c7", "c8", "c9", "c10"}, set())


def test_the_topology_settles_which_column_has_the_nodes(write):
    path = write("c7 down p1\nc8 idle p2\n")
    assert_refused(read_health, path, "column 1 or column 3", line=1)
    assert read_health(path, {"c7", "c8"}).failed == {"c7"}
    assert read_health(path, {"p1", "p2"}).reading == "read node from column 3, state from column 2"


def test_commas_may_part_both_the_cells_and_the_nodes(write):
    health = read_health(write("a[1-2],b1,down\nb2,idle\n"), {"a1", "a2", "b1", "b2"})
    assert health.failed == {"a1", "a2", "b1"}


def test_a_partition_without_nodes_names_none(write):
    text = "p up infinite 2 idle c[1-2]\nq down infinite 0 n/a\n"
    health = read_health(write(text), {"c1", "c2"})
    assert (health.listed, health.failed) == ({"c1", "c2"}, set())


def test_an_empty_list_of_reasons_is_good_news(write):
    assert not read_health(write("REASON USER TIMESTAMP NODELIST\n")).failed


def test_wrong_output(write):
    summary = "PARTITION AVAIL TIMELIMIT NODES(A/I/O/T) NODELIST\np up infinite 2/6/0/8 n[1-8]"
    assert_refused(read_health, write(summary), "sinfo -N", line=1)
    assert_refused(read_health, write("NODELIST STATE\nn[1-99999999999] idle"), "limit", line=2)
    shifted = "REASON USER STATE NODELIST COMMENT\ndying root down n1\nbad GPU root drain n2"
    assert_refused(read_health, write(shifted), "expected a node list and a state", line=2)
    assert_refused(read_health, write('{"errors": []}'), "no nodes")
