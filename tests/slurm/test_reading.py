"""Slurm's output, the notes and the requests, without a running Slurm."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rackslice import InputFileError, Job, Policy
from rackslice._slurm.commands import SlurmError
from rackslice._slurm.details import segment_in
from rackslice._slurm.jobs import FIELDS, count_gpus, count_resources, parse_jobs
from rackslice._slurm.nodes import NodeStates, parse_nodes
from rackslice._slurm.notes import Note, Terms, parse_note
from rackslice._slurm.pool import parse_pool
from rackslice._slurm.reservations import Reservations
from rackslice._slurm.settings import Settings
from rackslice._slurm.survey import Site, survey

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
ONE_GPU = {"NumNodes": "1", "tres-per-job": "gres/gpu:1"}
PLACED = {"admin_comment": "rackslice/1 placed ranks=n[001-016]"}
RUNNING = {**PLACED, "State": "RUNNING", "NodeList": "n[001-016]"}


def squeue(*jobs):
    return "".join("".join(f"{cell}|x|" for cell in (HELD | job).values()) + "\n" for job in jobs)


def look(*jobs, blocked=()):
    states = NodeStates(listed=POOL.nodes, blocked=frozenset(blocked))
    site = Site(POOL, SETTINGS, Policy(spares=2), Reservations([], 0), now=0)
    return survey(parse_jobs(squeue(*jobs), "|x|"), states, site, {})


@pytest.mark.parametrize(
    ("version", "pin"),
    [
        ("22.05", "ReqNodeList=n[001-016]"),
        ("24.11", "ExcNodeList=n[017-054]"),
        ("26.05", "ExcNodeList=n[017-054]"),
    ],
)
def test_it_plans_from_the_recorded_topology_of_each_version(data, tmp_path, version, pin):
    row = squeue({}).replace("|x|", "${separator}")
    scripts = {
        "scontrol": f"[ \"$2\" != topology ] || cat '{data}/slurm/topology-{version}.txt'",
        "sinfo": "case \"$2\" in --Node) seq -f 'n%03g|idle|0/4/0/4' 54;; "
        "*) echo 'train|n[001-054]|(null)';; esac",
        "squeue": f'separator=${{4##*:}}; printf %s "{row}"',
        "sacct": "exit 1",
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


def test_only_metrics_need_the_extra(tmp_path):
    def error(*options):
        script = "import sys; sys.modules['prometheus_client'] = None; import rackslice._cli"
        command = [sys.executable, "-c", script + "; rackslice._cli.main()", "slurm", "run"]
        environment = {**os.environ, "PATH": str(tmp_path)}
        return subprocess.run([*command, *options], env=environment, capture_output=True).stderr

    assert b"sinfo is not on PATH" in error()
    assert b"rackslice[slurm]" in error("--listen=127.0.0.1:0")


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
        ({"TimeLimit": "30:00", "QOS": "high"}, Job("1", 16, duration_s=1800)),
        ({"Partition": "borrow"}, Job("1", 16, preemptible=True)),
        ({"Partition": "train,odd"}, Job("1", 16, racks=["r2"])),
        ({"Partition": "odd"}, Job("1", 16, racks=["r2"])),
        ({"NumNodes": "1", "tres-per-task": "gres/gpu=1", "NumTasks": "2"}, Job("1", gpus=2)),
        ({"NumNodes": "1", "tres-per-job": "gres/gpu:1", "OverSubscribe": "NO"}, Job("1", 1)),
        ({"NumNodes": "1", "tres-per-job": "gres/gpu:8"}, Job("1", 2)),
        ({"NumNodes": "1", "tres-per-job": "gres/gpu:6"}, Job("1", 2)),
        ({**ONE_GPU, "OverSubscribe": "NO", "Exclusive": "NO"}, Job("1", gpus=1)),
        ({**ONE_GPU, "OverSubscribe": "NO", "Exclusive": "NODE"}, Job("1", 1)),
        ({"OverSubscribe": "TOPO"}, Job("1", 16, exclusive=True)),
        ({"OverSubscribe": "NO", "Exclusive": "TOPO"}, Job("1", 16, exclusive=True)),
        ({"MaxNodes": "32"}, Job("1", 32, min_nodes=16)),
        ({"NumNodes": "2", "MaxNodes": "4"}, Job("1", 4, slice_size=2, min_nodes=2)),
        ({"MaxNodes": "64", "NumTasks": "64"}, Job("1", 16)),
        ({"ExcNodes": "n[002-003],elsewhere"}, Job("1", 16, avoid=["n002", "n003"])),
        ({"SegmentSize": "4"}, Job("1", 16, slice_size=4)),
        ({"SegmentSize": "18", "NumNodes": "36"}, Job("1", 36, slice_size=18, spares=0)),
        ({"SegmentSize": "N/A", "NumNodes": "17"}, Job("1", 17, slice_size=17, spares=1)),
        ({"Comment": "rackslice spares=1 exclusive"}, Job("1", 16, spares=1, exclusive=True)),
        ({"Comment": "rackslice spares=9"}, Job("1", 16)),
        ({"Comment": "spread", "admin_comment": "rackslice/2 site waiting: x"}, Job("1", 16)),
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
        ({"SegmentSize": "16", "Comment": "rackslice slice_size=8"}, "multiple of --segment=16"),
        ({"Partition": "borrow", "Exclusive": "TOPO"}, "a borrower cannot"),
        ({"Comment": "rackslice spares=-1"}, "a whole number"),
        ({"Reservation": "a,b"}, "one reservation"),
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
        {"admin_comment": "rackslice/3 anything"},
        {**PLACED, "Reason": "launch failure limit exceeded requeued held"},
        {**PLACED, "Reason": "launch_failure_limit_exceeded_requeued_held"},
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


def test_a_note_keeps_what_a_pin_overwrites_and_the_released_scripts_can_read_it():
    note = Note("placed", ranks=("n002", "n001"), terms=Terms(True, "team", "n[003-004]", (1, 2)))
    text = "rackslice/2 site reservation=team exclude=n[003-004] nodes=1-2 placed ranks=n[002,001]"
    assert (str(note), parse_note(text)) == (text, note)


def test_each_node_has_its_own_flags_and_a_new_state_is_no_failure():
    states = ("down+drain", "idle+drain", "allocated+degraded", "novel", "unknown", "idle+reserved")
    found = parse_nodes("".join(f"n{index}|{it}|0/4/0/4\n" for index, it in enumerate(states)))
    assert (found.failed, found.drained, found.strange) == ({"n0"}, {"n0", "n1"}, {"n2", "n3"})


def test_the_nodes_that_a_foreign_job_blocks_are_its_own():
    foreign = {"Comment": "", "State": "RUNNING", "NodeList": "n001"}
    assert look(foreign, blocked=["n002", "n020"]).foreign_jobs.keys() == {"n001", "n002"}


def test_resources_are_counted_in_the_units_of_the_limits():
    assert count_resources("cpu=2K,mem=1.50G,gres/gpu:b200=4") == {
        "cpu": 2048,
        "mem": 1536,
        "gres/gpu:b200": 4,
    }


@pytest.mark.parametrize(
    ("script", "command_line", "size"),
    [
        ("#!/bin/sh\n\n#SBATCH -N8 --segment 4 # --segment=2\ntrain", "", 4),
        ("#!/bin/sh\n#SBATCH --segment=4\n", "sbatch --segment=8 x", 8),
        ("#!/bin/sh\n##SBATCH --segment=4\ntrain\n#SBATCH --segment=4", "sbatch x", 0),
        ("#!/bin/sh\ntrain", "", None),
    ],
)
def test_a_segment_is_read_as_sbatch_reads_it(script, command_line, size):
    assert segment_in(script, command_line) == size
