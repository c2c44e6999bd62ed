"""Slurm's output, the notes and the requests, without a running Slurm."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rackslice import InputFileError, Job
from rackslice._formats.health import Health
from rackslice._slurm.commands import SlurmError
from rackslice._slurm.jobs import FIELDS, count_gpus, parse_jobs
from rackslice._slurm.notes import Note, parse_note
from rackslice._slurm.observe import survey
from rackslice._slurm.pool import parse_pool
from rackslice._slurm.settings import Settings

SETTINGS = Settings(borrower_partitions=("borrow",), priorities={"high": 7})
PARTITIONS = "train|n[001-036]|gpu:4\nborrow|n[001-036]|gpu:4\nodd|n[010-036]|gpu:4\nempty||\n"
POOL = parse_pool(
    "BlockName=r1 Nodes=n[001-018]\nBlockName=r2 Nodes=n[019-036]\n", PARTITIONS, SETTINGS
)
HELD = {
    **dict.fromkeys(FIELDS, ""),
    **{"JobArrayID": "1", "State": "PENDING", "Reason": "JobHeldUser", "PriorityLong": "0"},
    **{"Partition": "train", "NumNodes": "16", "BatchFlag": "1", "Requeue": "1"},
    "Comment": "rackslice",
}
PLACED = {"admin_comment": "rackslice/1 placed ranks=n[001-016]"}
RUNNING = {**PLACED, "State": "RUNNING", "NodeList": "n[001-016]"}


def squeue(*jobs):
    return "".join("".join(f"{cell}|x|" for cell in (HELD | job).values()) + "\n" for job in jobs)


def look(*jobs):
    nodes = frozenset(POOL.topology.nodes)
    health = Health(listed=nodes)
    return survey(parse_jobs(squeue(*jobs), "|x|"), health, POOL, SETTINGS, {}, now=0)


@pytest.mark.parametrize(
    ("version", "nodes", "pin"),
    [
        ("22.05", "sinfo-22.05.json", "ReqNodeList=n[001-016]"),
        ("24.11", "sinfo-24.11.json", "ExcNodeList=n[017-054]"),
        ("26.05", "sinfo-26.05.json", "ExcNodeList=n[017-054]"),
        ("26.05", "nodes-26.05.json", "ExcNodeList=n[017-054]"),
        ("26.05", None, "ExcNodeList=n[017-054]"),
    ],
)
def test_it_plans_from_the_recorded_output_of_each_version(data, tmp_path, version, nodes, pin):
    as_json = f"cat '{data}/slurm/{nodes}'" if nodes else "echo 'no JSON plugin' >&2; exit 1"
    as_text = "exit 1" if nodes else "printf 'NODELIST STATE\\nn[001-054] idle\\n'"
    row = squeue({}).replace("|x|", "${separator}")
    scripts = {
        "scontrol": f"cat '{data}/slurm/topology-{version}.txt'",
        "sinfo": f'case "$2" in --json) {as_json};; --Node) {as_text};; '
        "*) echo 'train|n[001-054]|(null)';; esac",
        "squeue": f'separator=${{4##*:}}; printf %s "{row}"',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    with subprocess.Popen(
        [sys.executable, "-m", "rackslice", "slurm", "run", "--dry-run", "--json"],
        env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
    ) as adapter:
        try:
            entries = map(json.loads, adapter.stdout)
            assert next(entries)["message"] == "watching 54 nodes in 3 racks"
            assert next(entries)["event"] == "action"
            assert next(entries)["command"][3] == pin
        finally:
            adapter.terminate()


def test_errors_before_slurm_is_reached(cli, tmp_path):
    environment = {**os.environ, "PATH": str(tmp_path)}

    def error(*options):
        return cli("slurm", "run", *options, ok=False, env=environment).stderr

    assert "sinfo is not on PATH" in error()
    assert "NAME=N" in error("--priority=high")
    assert "more than 0 seconds" in error("--interval-s=nan")


def test_a_cluster_without_a_topology_is_told_so():
    with pytest.raises(InputFileError, match="set TopologyPlugin"):
        parse_pool("", PARTITIONS, SETTINGS)


def test_a_listing_that_is_cut_short_is_not_taken_for_fewer_jobs():
    with pytest.raises(SlurmError, match="cut short"):
        parse_jobs(squeue({}, {"JobArrayID": "2"})[:-20], "|x|")


def test_notes_of_version_1_are_read_and_written():
    lines = Path(__file__).with_name("notes-v1.txt").read_text().splitlines()
    notes = [parse_note(line) for line in lines]
    assert [(note.kind, note.ranks) for note in notes] == [
        ("placed", ("n001", "n002", "n017", "n004")),
        ("stalled", ("n001", "n002", None, "n004")),
        ("waiting", ()),
        ("refused", ()),
    ]
    assert list(map(str, notes)) == lines
    assert str(Note("refused", "a\x1b[2J\nb")) == "rackslice/1 refused: a?[2J?b"


@pytest.mark.parametrize("text", ["", "ticket 12", "placed ranks=n[2-1]", "placed ranks=a,a"])
def test_other_text_is_no_note(text):
    assert parse_note(text) is parse_note(f"rackslice/1 {text}") is None


@pytest.mark.parametrize(
    ("text", "count"),
    [
        *[("gres:gpu:2", 2), ("gres/gpu:2", 2), ("gres/gpu=2", 2), ("gres/gpu", 1)],
        *[("gres/gpu:b200", 1), ("gres/nic:3,gres/gpu:b200=2", 2), ("gpu:gb200:4(S:0,1)", 4)],
        *[("gres/gpumem:80", 0), ("(null)", 0)],
    ],
)
def test_gpus_in_each_spelling(text, count):
    assert count_gpus(text) == count


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"TimeLimit": "1-02:03:04"}, Job("1", 16, duration_s=93784)),
        ({"TimeLimit": "30:00", "QOS": "high"}, Job("1", 16, duration_s=1800, priority=7)),
        ({"Partition": "borrow"}, Job("1", 16, preemptible=True)),
        ({"Partition": "train,odd"}, Job("1", 16, racks=["r2"])),
        ({"Partition": "odd"}, Job("1", 16, racks=["r2"])),
        ({"NumNodes": "1", "tres-per-task": "gres/gpu=1", "NumTasks": "2"}, Job("1", gpus=2)),
        ({"NumNodes": "1", "tres-per-job": "gres/gpu:1", "OverSubscribe": "NO"}, Job("1", 1)),
        (
            {"Comment": "Rackslice: slice_size=8, within=rack spread=no movable"},
            Job("1", 16, slice_size=8, within="rack", movable=True),
        ),
    ],
)
def test_requests(fields, expected):
    assert look(fields).managed["1"].request == expected


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"Comment": "rackslice slice_size=0"}, "whole number above 0"),
        ({"Comment": "rackslice within=row"}, "within must be one of rack"),
        ({"Comment": "rackslice spread spread"}, "twice"),
        ({"Comment": "rackslice movable=2"}, '"true" or "false"'),
        ({"Comment": "rackslice min_nodes=8"}, "unknown option"),
        ({"JobArrayID": "1+0"}, "heterogeneous"),
        ({"Partition": "empty"}, "no whole rack"),
        ({"Partition": "train,borrow"}, "only partitions of borrowers"),
    ],
)
def test_refusals(fields, reason):
    (note,) = look(fields).withheld.values()
    assert note.kind == "refused"
    assert reason in note.message


@pytest.mark.parametrize(
    "fields",
    [
        {"Comment": ""},
        {"Reason": "JobHeldAdmin"},
        {"admin_comment": "rackslice/2 anything"},
        {**RUNNING, "admin_comment": ""},
        {**RUNNING, "NodeList": "n[001-008]"},
        {**RUNNING, "NodeList": "n[002-017]"},
    ],
)
def test_jobs_that_are_left_alone(fields):
    found = look(fields)
    assert found.managed == found.withheld == {}
    assert set(found.foreign_jobs) == {node for job in found.jobs.values() for node in job.nodes}


@pytest.mark.parametrize("state", ["PENDING", "REQUEUED", "REQUEUE_HOLD", "EXPEDITING"])
def test_a_job_that_waits_for_its_next_run_keeps_its_ranks(state):
    assert len(look({**PLACED, "State": state}).managed["1"].ranks) == 16
