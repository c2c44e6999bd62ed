"""A scenario's `[costs]`, and a policy's own: how jobs recover, and how long that takes."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields

from rackslice._simulation.settings import Settings

RECOVERIES = ("checkpoint", "peer", "slice")
_LONGEST_S = 1e7


@dataclass(frozen=True)
class Costs:
    """examples/simulation/reference.toml says when each is paid."""

    detection_s: float = 60.0
    restart_s: float = 300.0
    eviction_s: float = 60.0
    slice_move_s: float = 300.0
    requeue_s: float = 600.0
    checkpoint_s: float = 1800.0
    checkpoint_pause_s: float = 0.0
    recovery: str = "checkpoint"

    def describe(self) -> Iterator[str]:
        yield (
            f"A failure takes {self.detection_s:,g} s to notice and a restart "
            f"{self.restart_s:,g} s. A slice move adds {self.slice_move_s:,g} s, a requeue "
            f"{self.requeue_s:,g} s and an eviction up to {self.eviction_s:,g} s."
        )
        if self.recovery == "slice":
            yield "Only the slice whose nodes change pauses, and the job's other slices go on."
        if not self.checkpoint_s:
            yield "No work is ever lost."
            return
        saves = f"Jobs save every {self.checkpoint_s:,g} s"
        if self.checkpoint_pause_s:
            saves += f", pausing for {self.checkpoint_pause_s:,g} s"
        if self.recovery == "checkpoint":
            yield f"{saves}, and a failure loses the work since."
        else:
            peer = "slice" if self.recovery == "slice" else "rank"
            yield f"{saves}, but a failure loses no work while another {peer} holds the state."


COST_KEYS = tuple(field.name for field in fields(Costs))


def read_costs(owner: Settings, inherited: Costs) -> Costs:
    """Read the `costs` of a scenario or of a policy. What they leave out is inherited."""
    table = owner.part("costs", COST_KEYS)
    seconds = {
        key: table.number(key, default, 0, _LONGEST_S)
        for key, default in asdict(inherited).items()
        if key != "recovery"
    }
    if 0 < seconds["checkpoint_s"] < 1:
        raise table.error("checkpoint_s", "must be at least 1, or 0 for no lost work")
    return Costs(**seconds, recovery=table.word("recovery", inherited.recovery, RECOVERIES))


def describe_costs(policies: Sequence[tuple[str, Costs]], usual: Costs) -> list[str]:
    """Sentences on the costs of these titles. Policies with the same costs share one."""
    titles: dict[Costs, list[str]] = {}
    for title, costs in policies:
        titles.setdefault(costs, []).append(title)
    if len(titles) == 1:
        return list(next(iter(titles)).describe())
    if len(titles.get(usual, ())) > 1:
        del titles[usual]
        titles[usual] = ["the other policies"]
    return [
        f"Under {'; '.join(alike)}: {' '.join(costs.describe())}" for costs, alike in titles.items()
    ]
