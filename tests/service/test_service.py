"""The log, and the stop on a signal."""

import json
import signal

from rackslice import Job, Scheduler, Topology
from rackslice._service.journal import Journal
from rackslice._service.signals import stop_on_signals


def test_the_log_has_one_line_for_each_entry(capsys):
    scheduler = Scheduler(Topology.nvl72(racks=1))
    scheduler.place(Job("train", 16))
    ranks = scheduler.nodes_of("train")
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
