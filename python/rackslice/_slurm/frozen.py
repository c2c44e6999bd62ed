"""Freeing a job from a node that is frozen or dead.

A requeued job stays COMPLETING until each of its nodes has answered or is down, and Slurm takes
`SlurmdTimeout` to set one down. A job's word must not take a node from everyone else, so that
wait is cut short only when Slurm cannot reach the node either.
"""

from rackslice._reconcile.ledger import Ledger
from rackslice._slurm import commands
from rackslice._slurm.commands import Command
from rackslice._slurm.jobs import Phase
from rackslice._slurm.survey import Survey

# Slurm's own words, by which ReturnToService=1 knows that the node may come back.
_REASON = "Not responding"


def suspects(survey: Survey, ledger: Ledger) -> list[str]:
    """The unusable nodes that a job has rejected and cannot leave, and that run nothing else."""
    return [
        node
        for name, managed in survey.managed.items()
        if managed.job.phase is Phase.LEAVING and name in ledger.records
        for node in managed.job.nodes
        if node in survey.down and node in ledger.records[name].rejected
    ]


def to_set_down(node: str) -> list[Command]:
    """Nothing for a node that is only marked as failing. An administrator's reason is kept."""
    text = commands.run(("sinfo", "--all", "--noheader", f"--nodes={node}", "--format=%T|%E"))
    state, _, reason = text.partition("\n")[0].partition("|")
    if not state.endswith("*") or state.startswith("down"):
        return []
    reason = _REASON if reason in ("", "none") else reason
    return [("scontrol", "update", f"NodeName={node}", "State=DOWN", f"Reason={reason}")]
