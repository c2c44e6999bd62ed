"""The speed suite's operations under pytest-benchmark, which can save runs and compare them.

pytest benches/test_api.py -k "half-5600]" --benchmark-autosave --benchmark-compare
"""

import pytest

from benches.speed.operations import OPERATIONS, states_for
from benches.speed.pair import PairBench
from rackslice._bench.fleets import RACKS
from rackslice._bench.operations import trials_of
from rackslice._bench.timing import require_release_build

ROUNDS = 200


@pytest.fixture(autouse=True)
def _release_build():
    require_release_build()


@pytest.mark.parametrize(
    ("operation", "state", "racks"),
    [(name, state, racks) for name in OPERATIONS for state in states_for(name) for racks in RACKS],
)
def test_operation(benchmark, operation, state, racks):
    trials = trials_of(OPERATIONS[operation], racks, state)
    upcoming, results = [next(trials, None)], []
    if upcoming == [None]:
        pytest.skip("the fleet has no room for this")

    def prepare():
        if results:
            upcoming.append(trials.send(results.pop()))
        return upcoming.pop(), {}

    def run(call, arguments, read):
        results.append(call(*arguments))
        read(results[0])

    benchmark.group = operation
    benchmark.pedantic(run, setup=prepare, rounds=ROUNDS)
    # The operation checks the last answer too.
    prepare()


@pytest.mark.parametrize("racks", RACKS)
@pytest.mark.parametrize("loop", ["release_and_place", "pop_and_insert"])
def test_pairs(benchmark, loop, racks):
    bench = PairBench(racks, "half")
    benchmark.group = "2,000 pairs"
    benchmark.pedantic(getattr(bench, loop), setup=lambda: ((bench.draw(),), {}), rounds=50)
    bench.check()
