"""Steps are carried out in order for each node and each job, however long they take."""

from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackslice import InvalidTypeError
from rackslice.host import ActionQueue
from rackslice.host._backoff import Backoff


class Step(NamedTuple):
    job: str
    old: tuple = ()
    new: tuple = ()
    number: int = 0


EVICT = Step("borrower", ("spare",), (None,))
SWAP = Step("training", ("dead",), ("spare",))
OTHER = Step("other", (None,), ("idle",))


def test_a_slow_eviction_holds_up_only_the_swap_onto_its_node():
    queue = ActionQueue([EVICT])
    queue.extend([SWAP, OTHER])
    queue.run(lambda step: step != EVICT, now=0)
    assert list(queue) == [EVICT, SWAP]
    queue.run(lambda step: True, now=0)
    assert list(queue) == []


def test_a_failed_step_keeps_its_place_and_waits():
    def refuse(step):
        raise TimeoutError

    queue = ActionQueue([EVICT, SWAP])
    assert [step for step, _ in queue.run(refuse, now=0, retry=(TimeoutError,))] == [EVICT]
    queue.run(lambda step: True, now=0.01)
    assert list(queue) == [EVICT, SWAP]
    queue.run(lambda step: True, now=1)
    assert list(queue) == []


def test_an_unexpected_error_repeats_no_finished_step():
    queue = ActionQueue([EVICT, SWAP])
    with pytest.raises(ZeroDivisionError):
        queue.run(lambda step: step == EVICT or 1 / 0, now=0)
    assert list(queue) == [SWAP]


def test_the_wait_grows_although_each_try_takes_a_turn_to_fail():
    tries = []

    def start_then_fail(step):
        tries.append(step)
        if len(tries) % 2 == 0:
            raise TimeoutError
        return False

    queue = ActionQueue([SWAP])
    for tenths in range(600):
        queue.run(start_then_fail, now=tenths / 10, retry=(TimeoutError,))
    assert 20 <= len(tries) <= 40


def test_a_step_that_is_added_during_a_run_waits_for_the_next():
    queue = ActionQueue([EVICT, OTHER])
    assert len(queue) == 2
    queue.run(lambda step: step == OTHER or queue.extend([SWAP]) is None, now=0)
    assert list(queue) == [SWAP]
    queue.run(lambda step: True, now=0)
    assert not queue


def test_a_coroutine_is_not_taken_for_a_finished_step():
    async def carry_out():
        return True

    queue, coroutine = ActionQueue([SWAP]), carry_out()
    with pytest.raises(InvalidTypeError, match="start a task"):
        queue.run(lambda step: coroutine, now=0, retry=(Exception,))
    coroutine.close()
    assert list(queue) == [SWAP]


_NODES = st.lists(st.sampled_from([None, *"abcdef"]), max_size=2).map(tuple)


@given(st.lists(st.tuples(st.sampled_from("uvwxyz"), _NODES, _NODES), max_size=12), st.randoms())
def test_a_step_is_tried_exactly_when_nothing_earlier_shares_its_job_or_a_node(parts, random):
    unfinished = [Step(*part, number) for number, part in enumerate(parts)]
    queue = ActionQueue(unfinished)

    def is_free(step):
        names = {step.job, *step.old, *step.new} - {None}
        earlier = unfinished[: unfinished.index(step)]
        return all(names.isdisjoint({each.job, *each.old, *each.new}) for each in earlier)

    def carry_out(step):
        assert is_free(step)
        tried.add(step)
        if finished := random.random() < 0.5:
            unfinished.remove(step)
        return finished

    for _ in range(5):
        tried = set()
        queue.run(carry_out, now=0)
        assert list(queue) == unfinished
        assert {step for step in unfinished if is_free(step)} <= tried


def test_waits_double_up_to_a_limit_and_start_again():
    backoff = Backoff(first_s=1, longest_s=8)
    for ceiling_s in (1, 2, 4, *[8] * 2000):
        assert ceiling_s / 2 <= backoff.failed() <= ceiling_s
    backoff.reset()
    assert backoff.failed() <= 1
