"""Node health in the shapes that Slurm prints."""

import json

import pytest

from rackslice._readers.fleet import read_health
from rackslice._readers.sinfo import node_state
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
    health = read_health(write("node,state\nn1,melted\n"))
    assert health.failed == {"n1"}
    assert health.notes == ("counted 1 node in the unknown state 'melted' as down",)


def test_an_empty_list_of_reasons_is_good_news(write):
    assert not read_health(write("REASON USER TIMESTAMP NODELIST\n")).failed


def test_wrong_output(write):
    summary = "PARTITION AVAIL TIMELIMIT NODES(A/I/O/T) NODELIST\np up infinite 2/6/0/8 n[1-8]"
    assert_refused(read_health, write(summary), "sinfo -N", line=1)
    assert_refused(read_health, write("NODELIST STATE\nn[1-99999999999] idle"), "limit", line=2)
    shifted = "REASON USER STATE NODELIST COMMENT\ndying root down n1\nbad GPU root drain n2"
    assert_refused(read_health, write(shifted), "expected a node list and a state", line=2)
    assert_refused(read_health, write('{"errors": []}'), "no nodes")
