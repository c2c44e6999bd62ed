"""Polled health, the log and the stop on a signal."""

import json
import signal

from rackslice import Job, Scheduler, Topology
from rackslice._service.journal import Journal
from rackslice._service.signals import stop_on_signals
from rackslice.host._health import sync_health


def one_rack():
    scheduler = Scheduler(Topology({"r": [f"n{number}" for number in range(18)]}))
    scheduler.place(Job("train", 16))
    return scheduler, scheduler.nodes_of("train"), scheduler.spares_of("train")


def test_a_rank_never_lands_on_a_node_that_went_bad_in_the_same_look():
    scheduler, ranks, (first, second) = one_rack()
    actions = sync_health(scheduler, failed={ranks[0], first, "unknown"}, draining={second})
    assert [action.kind for action in actions] == ["stall"]
    assert sync_health(scheduler, failed={ranks[0], first}, draining={second}) == []


def test_a_node_that_came_back_in_the_same_look_is_used():
    scheduler, ranks, spares = one_rack()
    sync_health(scheduler, failed=spares, draining=())
    (action,) = sync_health(scheduler, failed={ranks[0], spares[0]}, draining=())
    assert (action.kind, action.new) == ("swap", (spares[1],))


def test_the_log_has_one_line_for_each_entry(capsys):
    scheduler, ranks, _ = one_rack()
    (swap,) = scheduler.fail(ranks[3]).actions
    Journal(as_json=False).action(swap)
    Journal(as_json=False).write("error", "two\nlines")
    Journal(as_json=True).action(swap)
    text, escaped, data = capsys.readouterr().out.splitlines()
    assert text.endswith(f" swap train (failure): rank 3 {ranks[3]} -> {swap.new[0]}")
    assert escaped.endswith("two\\nlines")
    assert json.loads(data).items() >= {"kind": "swap", "ranks": [3], "old": [ranks[3]]}.items()


def test_a_signal_sets_the_event_and_the_handlers_are_put_back():
    earlier = signal.getsignal(signal.SIGINT)
    with stop_on_signals() as stop:
        assert not stop.is_set()
        signal.raise_signal(signal.SIGTERM)
        assert stop.wait(60)
        assert signal.getsignal(signal.SIGINT) == signal.SIG_DFL
    assert signal.getsignal(signal.SIGINT) == earlier
