"""What the words on a page mean, and the sections that end every page."""

from collections.abc import Mapping, Sequence

from rackslice._report.page import Section
from rackslice._simulation.results import BUCKETS

_COMMON = {
    "slice": "A part of a job whose nodes must all be in one rack.",
    "spare": "A node kept free in a rack, to take the place of one that fails there. "
    "16+2 is a slice of 16 and two spares.",
    "standby": "Room for whole slices, kept for those whose racks run out of spares.",
}

PLAN_WORDS = {
    **_COMMON,
    "stall": "A job stops because a slice has lost a node, and no spare or standby is left.",
    "usable nodes": "The mean number of healthy nodes that make whole slices: what jobs that "
    "shrink and grow freely could use.",
    "finds no spare": "The share of the failures in a slice after which it must move or stall.",
    "protected nodes": "What can be promised to jobs of fixed size, after spares and standby.",
    "work": "The mean share of the fleet that is in those jobs while they are not stalled.",
    "point": "One percent of the fleet.",
    "bad spell": "Weeks in which many more nodes are down than usual.",
    "p99": "The figure that is exceeded for 1% of the time.",
}

_BUCKET_MEANINGS = {
    "protected": "Work that was kept, by jobs that the scheduler keeps running through failures.",
    "borrowed": "Work that was kept, by borrowers: jobs that run on idle nodes, and are evicted "
    "when protected work needs them.",
    "lost": "Work that a failure or an eviction threw away.",
    "restarting": "GPUs held by a job or a slice that is paused: after a failure or a change of "
    "nodes, or for a checkpoint.",
    "stalled": "GPUs held by a job or a slice that cannot run, since it lacks a node.",
    "reserve": "Idle as spares or standby, or in the racks of a job that shares none.",
    "stranded": "Idle while queued jobs want GPUs, but do not fit on these.",
    "no_demand": "Idle with no queued job that wants them.",
    "down": "Failed, or in maintenance.",
}

SIMULATION_WORDS = {
    **_COMMON,
    **{BUCKETS[bucket]: meaning for bucket, meaning in _BUCKET_MEANINGS.items()},
    "time stalled": "The share of protected jobs' time, weighted by size, spent stalled or back "
    "in the queue. An endless job's wait for its first start counts.",
    "whole racks": "Each slice takes all of a rack, which is of no use to it while a node is down.",
    "best fit": "Each slice goes to the fullest rack that holds it. Nothing is reserved, and a "
    "failure requeues the job.",
    "swaps only": "A slice never leaves its rack, and stalls when that has no spare left.",
    "lending": "Borrowers may run on the spares.",
    "elastic": "The job shrinks by a slice rather than stall, and regrows later.",
    "full policy": "Lending, spares shared in a rack, automatic standby, defragmentation and "
    "elastic jobs. With automatic spares, each job gets only those that pay for themselves.",
    "interruption": "A failure stops a protected job, or a slice of one.",
    "swap": "A spare of the same rack takes the place of a failed node.",
    "slice move": "A whole slice goes to another rack.",
    "defrag move": "A small job is moved, to make room for a slice.",
    "requeue": "A job gives up all its nodes, and queues again.",
    "preemption": "A protected job gives way to one of higher priority.",
    "eviction": "A borrower gives way, or loses its node.",
    "(model)": "A model of another scheduler, and not that scheduler itself. The topology-blind "
    "one may put any node in any slice, so the gap to it is the price of racks.",
}


def closing_sections(assumptions: Sequence[str], words: Mapping[str, str]) -> list[Section]:
    """What the figures rest on, and the glossary."""
    return [
        Section("assumptions", "What this assumes", "", points=assumptions),
        Section("words", "What the words mean", "", definitions=words),
    ]
