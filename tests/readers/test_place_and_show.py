"""`rackslice place` and `rackslice show`."""

import json
import os
import pty
import subprocess
import sys

import pytest

from rackslice._formats.slurm.hostlist import expand_hostlist
from tests.commands import error_of, run
from tests.readers.support import FILES

FLEET = ("--topology", FILES / "block.conf")


def rack_of(node):
    return (int(node[1:]) - 1) // 18


def test_the_three_outputs_agree():
    request = ("place", *FLEET, "--nodes", 32, "--down", "n[001-003]", "--busy", "n020,n021")
    nodes = expand_hostlist(run(*request).stdout)
    assert [{rack_of(node) for node in part} for part in (nodes[:16], nodes[16:])] == [{2}, {3}]
    assert run(*request, "--hostfile").stdout.splitlines() == nodes
    answer = json.loads(run(*request, "--json").stdout)
    assert answer["nodes"] == nodes
    assert [part["rack"] for part in answer["slices"]] == ["block-1/r3", "block-1/r4"]
    assert len(set(answer["spares"]) - set(nodes)) == 3


def test_a_refusal_is_explained(cli):
    request = ("place", *FLEET, "--nodes", 64, "--down", "n[001-003]")
    result = cli(*request, ok=False)
    assert (result.returncode, result.stdout) == (3, "")
    answer = json.loads(run(*request, "--json", status=3).stdout)
    assert (answer["placed"], answer["needed"], answer["fit"]) == (False, 4, 3)
    assert result.stderr == f"rackslice: refused: {answer['message']}\n"
    assert len(run(*request, "--min-nodes", 16, "--hostfile").stdout.split()) == 48


def test_the_request_and_the_policy_reach_the_scheduler():
    whole = ("place", *FLEET, "--nodes", 18, "--slice-size", 18)
    run(*whole, status=3)
    run(*whole, "--policy", "whole-racks")
    run(*whole, "--preemptible")
    run("place", *FLEET, "--nodes", 48, "--within", "block", status=3)
    spread = run("place", *FLEET, "--nodes", 8, "--slice-size", 2, "--spread", "--hostfile")
    assert len({rack_of(node) for node in spread.stdout.split()}) == 4


def test_borrowers_in_the_way_are_named():
    request = ("place", *FLEET, "--nodes", 64, "--borrowed", "n[001-018]")
    assert len(json.loads(run(*request, "--json").stdout)["evicted"]) == 16
    assert "borrowers must first leave n0" in run(*request).stderr


def test_the_map():
    result = run("show", *FLEET, "--health", FILES / "sinfo.txt", "--borrowed", "n054")
    assert result.stdout == (
        "block-0/r1 x................s +1\n"
        "block-0/r2 x#...............s\n"
        "block-1/r3 ################sb\n"
        "block-1/r4 ................s  +1\n"
        "\n"
        "# 17 protected   b 1 borrowed   s 4 spare   . 47 free   d 0 draining   x 2 down\n"
        "2 more slices of 16 fit on 4 racks.\n"
    )


def test_the_map_as_json():
    answer = json.loads(
        run("show", *FLEET, "--drained", "n001", "--slice-size", 8, "--json").stdout
    )
    assert (answer["slices_fit"], sum(answer["nodes"].values())) == (8, 71)
    first = answer["racks"][0]
    assert (first["draining"], first["spare"], first["room"]) == (["n001"], ["n018"], 16)


def test_a_terminal_gets_colour_and_columns():
    reader, terminal = pty.openpty()
    environment = {**os.environ, "COLUMNS": "120", "NO_COLOR": ""}
    command = [sys.executable, "-m", "rackslice", "show", "--racks", "4"]
    subprocess.run(command, stdout=terminal, env=environment, check=True, timeout=600)
    drawn = b""
    while b"racks." not in drawn:
        drawn += os.read(reader, 65536)
    os.close(terminal)
    os.close(reader)
    assert b"\x1b[32ms" in drawn
    assert drawn.splitlines()[0].count(b"rack-") == 2


def test_health_comes_from_the_node_list():
    result = run("show", "--topology", FILES / "nodes.yaml", "--json")
    counts = json.loads(result.stdout)["nodes"]
    assert (counts["down"], counts["draining"]) == (1, 1)
    assert "skipped 1 node without the label" in result.stderr


def test_nodes_that_sinfo_does_not_list(write):
    def down(text):
        result = run("show", *FLEET, "--health", write(text), "--json")
        return json.loads(result.stdout)["nodes"]["down"], result.stderr

    count, notes = down("n001 down")
    assert (count, notes.count("\n")) == (1, 1)
    assert notes.endswith(": read node from column 1, state from column 2\n")
    count, notes = down("n[001-070] idle\nlogin idle")
    assert count == 1
    assert "'login'" in notes
    assert "'n071'" in notes


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_a_down_node_is_never_handed_out(write, case):
    topology = write("BlockName=a Nodes=ash,elm,fir,oak", "topology.conf")
    health = write(case("gpu1 ash down\ngpu2 elm idle\ngpu3 fir mixed\ngpu4 oak idle\n"))
    request = ("place", "--topology", topology, "--health", health, "--policy", "best-fit")
    assert run(*request, "--nodes", 2, "--hostfile").stdout.split() == ["elm", "oak"]
    run(*request, "--nodes", 3, status=3)


def test_the_columns_of_a_topology_are_named():
    result = run("show", "--topology", FILES / "fleet.csv")
    assert result.stderr.endswith(
        ": read node from 'node', block from 'block', rack from 'rack', state from 'state', "
        "gpus from 'gpus'\n"
    )


def test_names_stay_text(cli, write):
    path = write("node,rack\nné\x1b]0;title\x07,r\x9b2J\u202e\n")
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for command in (["show"], ["place", "--nodes", 1, "--policy", "best-fit", "--hostfile"]):
        output = cli(*command, "--topology", path, env=environment, encoding="utf-8").stdout
        assert output.replace("\n", "").isprintable()
        assert "\\x" in output


def test_a_pipe_is_a_file(cli):
    result = cli("show", "--topology", "/dev/stdin", input=(FILES / "tree.conf").read_text())
    assert "3 more slices" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "either --topology"),
        (("--racks", 2, "--levels", "rack"), "--levels needs --topology"),
        ((*FLEET, "--down", "n[1-2]"), "--down: the topology has no node 'n1'"),
        ((*FLEET, "--down", "n[1-8000000]"), "--down: 8,000,000 names"),
        ((*FLEET, "--busy", "n[1-"), "--busy: the hostlist"),
        ((*FLEET, "--within", "aisle"), "--within: no level is named 'aisle'; choose from block"),
        ((*FLEET, "--min-nodes", 32), "--min-nodes is more than --nodes"),
        (("--racks", 10**30), "--racks"),
    ],
)
def test_bad_input_is_one_line(arguments, cause):
    assert cause in error_of("place", "--nodes", 16, *arguments)


def test_a_bad_file_is_one_line():
    assert "did you mean 'full'?" in error_of("show", *FLEET, "--policy", "ful", status=1)
    strangers = ("--health", FILES / "fleet.csv")
    assert "none of its nodes" in error_of("show", *FLEET, *strangers, status=1)
