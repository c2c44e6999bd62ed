"""Carrying out actions that take time and can fail, in order for each node and each job."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from rackslice import InvalidTypeError
from rackslice.host._backoff import Backoff


class Step(Protocol):
    """An `Action`, or a host's own record of one."""

    @property
    def job(self) -> str: ...
    @property
    def old(self) -> Sequence[str | None]: ...
    @property
    def new(self) -> Sequence[str | None]: ...


StepT = TypeVar("StepT", bound=Step)


@dataclass
class _Entry(Generic[StepT]):
    step: StepT
    nodes: frozenset[str]
    backoff: Backoff = field(default_factory=Backoff)
    not_before: float = float("-inf")


class ActionQueue(Generic[StepT]):
    """Unfinished steps. Each waits for the earlier ones of its job and of its nodes, and no others.

    A step is an `Action`, or any value with its `job`, `old` and `new`. The queue starts no thread
    and reads no clock: the host's loop calls `run` on every turn, from one thread.
    """

    def __init__(self, steps: Iterable[StepT] = ()) -> None:
        self._entries: list[_Entry[StepT]] = []
        self.extend(steps)

    def __len__(self) -> int:
        """How many steps are unfinished."""
        return len(self._entries)

    def __iter__(self) -> Iterator[StepT]:
        """The unfinished steps, oldest first."""
        return iter([entry.step for entry in self._entries])

    def extend(self, steps: Iterable[StepT]) -> None:
        """Append steps, in the order in which the scheduler gave them."""
        for step in steps:
            nodes = frozenset(node for node in (*step.old, *step.new) if node is not None)
            self._entries.append(_Entry(step, nodes))

    def run(
        self,
        carry_out: Callable[[StepT], bool],
        now: float,
        *,
        retry: tuple[type[Exception], ...] = (),
    ) -> list[tuple[StepT, Exception]]:
        """Call `carry_out` once on each step whose turn it is, and return those that failed.

        `carry_out` does what it can without waiting and says whether the step is finished, so it
        must be safe to repeat. A step that later events made pointless, such as a start on a node
        that has died since, must call itself finished, or it holds up the swap behind it.
        A step that raises one of `retry` keeps its place, and is tried again after a back-off of
        0.1 s that doubles up to 10 s. Any other error ends the run, and loses no step.

        `carry_out` may call `extend`, but not `run`. Under asyncio it starts a task the first time,
        and after that says whether the task is done.
        """
        busy_jobs: set[str] = set()
        busy_nodes: set[str] = set()
        finished: set[int] = set()
        failures: list[tuple[StepT, Exception]] = []
        try:
            for index, entry in enumerate(list(self._entries)):
                its_turn = entry.step.job not in busy_jobs and busy_nodes.isdisjoint(entry.nodes)
                if its_turn and now >= entry.not_before:
                    try:
                        answer = carry_out(entry.step)
                    except retry as error:
                        entry.not_before = now + entry.backoff.failed()
                        failures.append((entry.step, error))
                    else:
                        if _is_finished(answer):
                            finished.add(index)
                            continue
                busy_jobs.add(entry.step.job)
                busy_nodes |= entry.nodes
        finally:
            self._entries = [
                entry for index, entry in enumerate(self._entries) if index not in finished
            ]
        return failures


def _is_finished(answer: object) -> bool:
    # A coroutine is truthy, so its step would be dropped without having run.
    if isinstance(answer, Awaitable):
        raise InvalidTypeError("carry_out must not be async: start a task, and say if it is done")
    return bool(answer)
