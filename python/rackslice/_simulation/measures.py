"""What a sweep compares across its values, the same on the terminal and in the report."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rackslice._simulation.results import PolicyResult, SweepResult
from rackslice._simulation.tables import Table, work_of
from rackslice._simulation.variants import value_label


class Measure(NamedTuple):
    """One figure, for each policy at each value. None stands where there is none."""

    key: str
    title: str
    unit: str
    decimals: int
    series: list[tuple[str, list[float | None]]]

    def table(self, sweep: SweepResult) -> Table:
        rows = [
            [title, *("-" if each is None else f"{each:,.{self.decimals}f}" for each in figures)]
            for title, figures in self.series
        ]
        header = [sweep.setting, *map(value_label, sweep.values)]
        return Table(f"{self.title}, {self.unit}", header, rows)


def protected_work(policy: PolicyResult) -> float:
    return policy.percent["protected"].mean


def all_work(policy: PolicyResult) -> float:
    return protected_work(policy) + policy.percent["borrowed"].mean


def _worth(policy: PolicyResult) -> float | None:
    return work_of(policy.worth) if policy.worth else None


def _mean_wait_h(policy: PolicyResult) -> float | None:
    started = sum(waits.started for waits in policy.waits)
    total_s = sum(waits.mean_s * waits.started for waits in policy.waits)
    return total_s / started / 3600 if started else None


_SHARE = "% of the fleet's GPU-hours"
_MEASURES: list[tuple[str, str, str, int, Callable[[PolicyResult], float | None]]] = [
    ("protected", "Protected work", _SHARE, 1, protected_work),
    ("work", "Protected and borrowed work", _SHARE, 1, all_work),
    ("worth", "What that work is worth", "over the run", 0, _worth),
    ("stalled", "Time stalled", "% of protected jobs' time", 2, lambda p: p.stall_percent.mean),
    ("wait", "Mean wait of the jobs that started", "hours", 2, _mean_wait_h),
]


def measures(sweep: SweepResult) -> Iterator[Measure]:
    """Those that have something to say."""
    by_value = [{policy.name: policy for policy in result.policies} for result in sweep.results]
    labels = {}
    for name in dict.fromkeys(name for policies in by_value for name in policies):
        # A title such as "16+2" may change with the value.
        titles = {policies[name].title for policies in by_value if name in policies}
        labels[name] = titles.pop() if len(titles) == 1 else name
    borrows = any(p.percent["borrowed"].mean for policies in by_value for p in policies.values())
    for key, title, unit, decimals, figure_of in _MEASURES:
        series = [
            (label, [figure_of(each[name]) if name in each else None for each in by_value])
            for name, label in labels.items()
        ]
        has_figures = any(each is not None for _, figures in series for each in figures)
        if has_figures and (borrows or key != "work"):
            yield Measure(key, title, unit, decimals, series)
