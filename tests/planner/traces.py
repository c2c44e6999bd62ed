"""Fault logs for tests."""

import numpy as np

from rackslice._formats.logs.values import FaultLog


def fault_log(outages, span_s):
    """A log of `(node name, start_s, end_s)`."""
    outages = sorted(outages, key=lambda outage: outage[1])
    names = {name: index for index, name in enumerate(dict.fromkeys(o[0] for o in outages))}
    return FaultLog(
        source="test",
        skipped={},
        notes=(),
        names=tuple(names),
        node=np.array([names[outage[0]] for outage in outages]),
        start_s=np.array([outage[1] for outage in outages], dtype=float),
        end_s=np.array([outage[2] for outage in outages], dtype=float),
        span_s=float(span_s),
        faults=len(outages),
    )


def independent_log(nodes, *, up_s, down_s, span_s, seed):
    """Each node fails and is repaired on its own, after exponential times."""
    random = np.random.default_rng(seed)
    outages = []
    for node in nodes:
        now = random.exponential(up_s)
        while now < span_s:
            end = min(now + random.exponential(down_s), span_s)
            outages.append((node, now, end))
            now = end + random.exponential(up_s)
    return fault_log(outages, span_s)
