"""`rackslice place` with a job's own constraints, groups and maintenance windows."""

import json

import pytest

from rackslice._formats.slurm.hostlist import expand_hostlist
from tests.commands import error_of, run

PAIR = ("--member", "prefill --nodes 2", "--member", "decode --nodes 8 --slice-size 4")


def place(*arguments, racks=2, status=0):
    return json.loads(run("place", "--racks", racks, *arguments, "--json", status=status).stdout)


def racks_of(answer):
    return {node.partition("-")[0] for node in answer["nodes"]}


def test_a_job_brings_its_own_spares():
    assert place("--nodes", 18, "--slice-size", 18, "--spares", 0)["spares"] == []
    assert not place("--nodes", 16, "--spares", 3, status=3)["placed"]


def test_an_exclusive_job_takes_an_empty_rack():
    assert racks_of(place("--nodes", 2, "--busy", "r0-n00")) == {"r0"}
    assert racks_of(place("--nodes", 2, "--busy", "r0-n00", "--exclusive")) == {"r1"}


def test_avoided_nodes_are_not_taken():
    answer = place("--nodes", 4, "--avoid", "r0-n[00-01]", "--avoid", "r0-n03", racks=1)
    assert answer["nodes"] == expand_hostlist("r0-n[02,04-06]")


def test_spread_takes_a_level_and_means_the_rack_without_one():
    request = ("--nodes", 4, "--slice-size", 2)
    for level, blocks in ((("block",), 2), ((), 1)):
        racks = {part["rack"] for part in place("--spread", *level, *request, racks=32)["slices"]}
        assert (len(racks), len({rack.partition("/")[0] for rack in racks})) == (2, blocks)


def test_only_work_that_ends_in_time_takes_nodes_before_their_maintenance():
    request = ("--nodes", 32, "--maintenance", "r0-n[00-17]", 3600)
    assert place(*request, "--duration-s", 3600)["placed"]
    assert place(*request, "--preemptible")["placed"]
    place(*request, status=3)
    place(*request, "--duration-s", 3601, status=3)
    place(*request, "--duration-s", 100, "--maintenance", "r0-n[00-17]", 60, status=3)
    place(*request, "--duration-s", 100, "--drained", "r0-n[00-17]", status=3)


def test_a_groups_three_outputs_agree():
    answer = place(*PAIR, "--within", "rack")
    jobs = {job["name"]: job["nodes"] for job in answer["jobs"]}
    assert (list(map(len, jobs.values())), len(racks_of(answer))) == ([2, 8], 1)
    request = ("place", "--racks", 2, *PAIR, "--within", "rack")
    lines = map(str.split, run(*request).stdout.splitlines())
    assert {name: expand_hostlist(nodes) for name, nodes in lines} == jobs
    hostfile = run(*request, "--hostfile").stdout.split()
    assert hostfile == answer["nodes"] == jobs["prefill"] + jobs["decode"]


def test_a_group_is_spread_or_refused_as_a_whole():
    assert racks_of(place(*PAIR, "--spread")) == {"r0", "r1"}
    assert not place(*PAIR, "--spread", racks=1, status=3)["placed"]


def test_a_member_may_have_the_name_of_a_borrowed_node():
    answer = place("--member", "r0-n00 --nodes 2", "--borrowed", "r0-n00")
    assert [job["name"] for job in answer["jobs"]] == ["r0-n00"]


def test_the_auto_policy_places_and_shows():
    assert len(place("--nodes", 32, "--policy", "auto", racks=4)["nodes"]) == 32
    shown = json.loads(run("show", "--racks", 4, "--policy", "auto", "--json").stdout)
    assert shown["slices_fit"] > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "Missing option '--nodes'"),
        (("--nodes", 2, "--spread", "pod"), "--spread: no level is named 'pod'"),
        (("--nodes", 2, "--spares", 16), "--spares"),
        (("--nodes", 2, "--avoid", "x"), "--avoid: the topology has no node 'x'"),
        (("--nodes", 2, "--duration-s", "nan"), "'--duration-s': expected a number of seconds"),
        (("--nodes", 2, "--maintenance", "x", 1), "--maintenance: the topology has no node"),
        (("--nodes", 2, "--maintenance", "r0-n00", "soon"), "'--maintenance': expected a number"),
        ((*PAIR, "--slice-size", 16), "--slice-size belongs inside each --member"),
        ((*PAIR, "--member", "decode --nodes 1"), "another member has that name"),
        (("--member", "--nodes 2"), "must start with a name"),
        (("--member", "a"), "--member 'a': Missing option '--nodes'"),
        (("--member", "a --nodes 2 --racks 1"), "No such option"),
        (("--member", "a --nodes '2"), "No closing quotation"),
    ],
)
def test_a_wrong_option_is_named(arguments, cause):
    assert cause in error_of("place", "--racks", 2, *arguments)
