"""A long history from the simulator's fitted generator, to be planned from like a trace."""

import json
from dataclasses import replace

import numpy as np

from rackslice._core import Topology, _Simulator
from rackslice._planner.history import History
from rackslice._planner.rates import Rates

COHORT_NODES = 400
"""The generator gives each group of this many nodes bursts and bad spells of its own."""

_OUTAGES = 200_000
_LONGEST_H = 500 * 365 * 24


def sample_history(rates: Rates, nodes: int) -> History:
    """Node outages only. The seed is fixed, so the same rates always give the same plan."""
    span_s = 3600 * min(_OUTAGES * (rates.mtbf_h + rates.repair_h) / nodes, _LONGEST_H)
    topology = Topology({str(node): [f"n{node}"] for node in range(nodes)})
    faults = json.dumps(replace(rates, rack_mtbf_h=None).spec())
    outages = np.frombuffer(_Simulator.outages(topology, faults, span_s, 0)).reshape(-1, 3)
    start_s, end_s = outages[:, 1:].clip(0, span_s).T
    return History.of(outages[:, 0].astype(np.int64), start_s, end_s, span_s)
