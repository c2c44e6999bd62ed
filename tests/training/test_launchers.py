"""Launchers find each other, on loopback and with no torch."""

import itertools
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rackslice.training import checkpoint_wanted, checkpointed
from rackslice.training._launcher import Launcher
from rackslice.training._layout import LayoutFile
from rackslice.training._peers import neighbours
from rackslice.training._worker import LAUNCHER_VARIABLE


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Nodes:
    def __init__(self, folder):
        self.folder, self.launchers, self.sockets = folder, {}, {}
        self.store_ports = itertools.count(1)
        self.threads = ThreadPoolExecutor(32)

    def port(self, node):
        if node not in self.sockets:
            # Bound but not listening, so that nothing else on this machine is given the port.
            self.sockets[node] = held = socket.socket()
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", 0))
        return self.sockets[node].getsockname()[1]

    def tell(self, nodes, generation, ranks, job="train", wanted=False):
        layout = {"version": 1, "job": job, "generation": generation, "slice_size": 2}
        layout["checkpoint_wanted"] = wanted
        layout["ranks"] = [
            node and {"node": node, "rack": "r", "address": f"127.0.0.1:{self.port(node)}"}
            for node in ranks
        ]
        for node in nodes:
            (self.folder / "scratch").write_text(json.dumps(layout))
            (self.folder / "scratch").replace(self.folder / f"{node}.layout")
            if node not in self.launchers:
                self.start(node)

    def remake(self, node):
        """End the node's launcher. The next one there has another address."""
        self.launchers.pop(node).stop()
        self.sockets[object()] = self.sockets.pop(node)
        (self.folder / f"{node}.report").unlink(missing_ok=True)

    def start(self, node):
        self.launchers[node] = Launcher(
            node,
            self.folder / f"{node}.layout",
            self.folder / f"{node}.report",
            lambda host: next(self.store_ports),
            silent_after_s=1,
        )

    def join(self, nodes):
        joins = [self.threads.submit(self.launchers[node].join) for node in nodes]
        groups = [join.result(120) for join in joins]
        assert [group.node_rank for group in groups] == list(range(len(nodes)))
        assert len({(group.generation, group.attempt, group.store_port) for group in groups}) == 1
        return groups[0]

    def must_restart(self, nodes):
        wait_for(lambda: all(self.launchers[node].must_restart_workers() for node in nodes))

    def report(self, node):
        path = self.folder / f"{node}.report"
        wait_for(path.exists)
        return json.loads(path.read_text())

    def reports(self, nodes, generation):
        wait_for(lambda: all(self.report(node)["generation"] == generation for node in nodes))
        return [self.report(node) for node in nodes]


@pytest.fixture
def nodes(tmp_path):
    nodes = Nodes(tmp_path)
    yield nodes
    for launcher in nodes.launchers.values():
        launcher.close()
        launcher.stop()
    nodes.threads.shutdown()
    for held in nodes.sockets.values():
        held.close()


@pytest.mark.parametrize("size", [1, 2, 3, 12, 16, 1000])
def test_ranks_watch_each_other_and_few(size):
    for rank in range(size):
        watched = neighbours(rank, size)
        assert rank not in watched
        assert len(watched) <= 20
        assert all(rank in neighbours(peer, size) for peer in watched)


def test_one_nodes_crash_reaches_ranks_that_do_not_watch_it(nodes):
    names = [f"n{number}" for number in range(14)]
    nodes.tell(names, 1, names)
    first = nodes.join(names)
    crashed = nodes.threads.submit(nodes.launchers["n5"].join)
    others = [name for name in names if name != "n5"]
    nodes.must_restart(others)
    joins = [nodes.threads.submit(nodes.launchers[name].join) for name in others]
    (port,) = {join.result(120).store_port for join in [crashed, *joins]}
    assert port != first.store_port


@pytest.mark.parametrize("node", "ab")
def test_a_launcher_that_starts_again_in_place_ends_the_group(nodes, node):
    nodes.tell("abc", 1, "abc")
    nodes.join("abc")
    nodes.launchers[node].stop()
    nodes.start(node)
    nodes.must_restart(set("abc") - {node})
    assert nodes.join("abc").generation == 1


def test_a_replaced_rank_with_its_old_layout_stops_and_cannot_rejoin(nodes):
    nodes.tell("abc", 1, "abc")
    nodes.join("abc")
    nodes.tell("dbc", 2, "dbc")
    nodes.must_restart("abc")
    old = nodes.threads.submit(nodes.launchers["a"].join)
    assert nodes.join("dbc").generation == 2
    assert not old.done()
    assert not any(nodes.launchers[node].must_restart_workers() for node in "dbc")


def test_ranks_that_fill_in_over_many_generations_are_in_the_layouts_order(nodes):
    # An order that no sorting of names gives.
    names = [f"n{5 * number % 13}" for number in range(13)]
    nodes.tell(names, 1, [None] * 13)
    joins = [nodes.threads.submit(nodes.launchers[name].join) for name in names]
    for generation, placed in enumerate([names[9:], names[5:], names[:2] + names[5:]], start=2):
        nodes.tell(names, generation, [name if name in placed else None for name in names])
        nodes.reports(placed, generation)
        assert not any(join.done() for join in joins)
    nodes.tell(names, 5, names)
    groups = [join.result(120) for join in joins]
    assert [(group.generation, group.node_rank) for group in groups] == [(5, n) for n in range(13)]


@pytest.mark.parametrize(("lost", "new"), ["ad", "bd", "aa", "bb"])
@pytest.mark.parametrize("sees_the_gap", [True, False])
def test_a_rank_gets_a_new_address_after_a_gap_and_time_to_start(nodes, lost, new, sees_the_gap):
    others = "abc".replace(lost, "")
    nodes.tell("abc", 1, "abc")
    nodes.join("abc")
    wait_for(lambda: all(len(nodes.report(node)["heard"]) == 2 for node in others))
    nodes.remake(lost)
    rank = "abc".index(lost)
    wait_for(lambda: all(rank in nodes.report(node)["silent"] for node in others))
    if sees_the_gap:
        nodes.tell(others, 2, [None if node == lost else node for node in "abc"])
        assert not any(rank in each["silent"] + each["heard"] for each in nodes.reports(others, 2))
        nodes.must_restart(others)
    ranks = "abc".replace(lost, new)
    nodes.tell(others, 3, ranks)
    beat = nodes.reports(others, 3)[0]["beat"]
    wait_for(lambda: nodes.report(others[0])["beat"] > beat + 3)
    assert not any(rank in each["silent"] for each in nodes.reports(others, 3))
    nodes.tell(new, 3, ranks)
    assert nodes.join(ranks).generation == 3


def test_a_launcher_forms_no_group_under_an_address_that_it_does_not_hold(nodes):
    # As when a new pod still finds the layout of the last pod on its node.
    nodes.port("a")
    nodes.sockets["a"].listen()
    nodes.tell("a", 1, "a")
    join = nodes.threads.submit(nodes.launchers["a"].join)
    wait_for(lambda: nodes.report("a")["beat"] > 3)
    assert not join.done()
    nodes.sockets["old"] = nodes.sockets.pop("a")
    nodes.tell("a", 2, "a")
    assert join.result(120).generation == 2


def test_a_silent_peer_is_reported(nodes):
    nodes.tell("abc", 4, "abc")
    nodes.join("abc")
    wait_for(lambda: nodes.report("a")["heard"] == [1, 2])
    nodes.launchers["c"].stop()
    wait_for(lambda: nodes.report("a")["silent"] == [2])
    assert nodes.report("a")["generation"] == 4
    assert not nodes.launchers["a"].must_restart_workers()


def test_another_job_with_the_same_addresses_gets_no_answer_and_changes_nothing(nodes):
    nodes.tell("ab", 1, "ab")
    nodes.join("ab")
    nodes.tell("x", 9, "xb", job="other")
    stranger = nodes.threads.submit(nodes.launchers["x"].join)
    for question in (b'{"job": "other", "node": "b"}\n', b'{"end": 1}\n', b"\xff\n", b"[]\n"):
        with socket.create_connection(("127.0.0.1", nodes.port("b")), timeout=120) as connection:
            connection.sendall(question)
            assert connection.recv(1) == b""
    wait_for(lambda: nodes.report("x")["beat"] > 3)
    assert nodes.report("x")["heard"] == []
    assert not stranger.done()
    assert not any(nodes.launchers[node].must_restart_workers() for node in "ab")


def test_no_group_forms_once_a_rank_has_finished(nodes):
    nodes.tell("ab", 1, "ab")
    nodes.join("ab")
    nodes.launchers["a"].finish(timeout_s=0)
    assert nodes.threads.submit(nodes.launchers["b"].join).result(120) is None


def test_a_script_answers_each_request_for_a_checkpoint_once(nodes, monkeypatch):
    assert not checkpoint_wanted()
    checkpointed()
    nodes.tell("a", 1, "a", wanted=True)
    nodes.join("a")
    monkeypatch.setenv(LAUNCHER_VARIABLE, nodes.launchers["a"].socket_path)
    assert checkpoint_wanted()
    checkpointed()
    assert not checkpoint_wanted()
    wait_for(lambda: nodes.report("a")["checkpoint"])
    nodes.tell("a", 2, "ab", wanted=True)
    wait_for(checkpoint_wanted)
    wait_for(lambda: nodes.report("a")["checkpoint"] is None)


def test_the_last_sound_layout_is_kept(tmp_path, caplog):
    path = tmp_path / "layout"
    file = LayoutFile(path)
    assert file.read() is None
    rank = {"node": "a", "rack": "r", "address": "[::1]:29400"}
    sound = {"version": 1, "job": "train", "generation": 5, "slice_size": 1, "later": "field"}
    sound |= {"checkpoint_wanted": False, "ranks": [rank, None]}
    path.write_text(json.dumps(sound))
    layout = file.read()
    assert layout.ranks == (("a", "r", "::1", 29400), None)
    for change, complaint in [
        ({"version": 2}, "version is 2"),
        ({"job": "other"}, "for the job 'other'"),
        ({"generation": 4}, "4 is not after 5"),
        ({"ranks": [rank]}, "5 is not after 5"),
        ({"ranks": [rank, rank]}, "two ranks"),
        ({"ranks": [rank | {"address": "a"}]}, "host:port"),
        ({"slice_size": "2"}, "slice_size"),
    ]:
        path.write_text(json.dumps(sound | change))
        assert file.read() == layout
        assert complaint in caplog.messages[-1]
    path.unlink()
    assert file.read() == layout
