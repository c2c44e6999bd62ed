"""Builds and runs the Go program in benches/kueue, and checks Kueue's answers."""

import json
import subprocess
from functools import cache
from pathlib import Path
from statistics import median_low

import numpy as np

from benches.speed.answers import Referee, Request
from benches.speed.native import ROOT, build
from benches.speed.operations import idle_nodes
from rackslice._bench.fleets import RACK_SIZE, RACKS, RACKS_PER_BLOCK, Fleet, node_names


@cache
def program() -> Path:
    path = ROOT / "target" / "kueue-peer"
    build(["go", "build", "-o", str(path), "."], ROOT / "benches" / "kueue")
    return path


def _racks(fleet: Fleet) -> list[dict]:
    names = np.array(node_names(fleet.racks), dtype=object).reshape(-1, RACK_SIZE)
    idle = idle_nodes(fleet)
    busy = ~idle & ~fleet.scheduler.occupancy().failed.reshape(-1, RACK_SIZE)
    return [
        {
            "block": rack // RACKS_PER_BLOCK,
            "idle": names[rack, idle[rack]].tolist(),
            "busy": names[rack, busy[rack]].tolist(),
        }
        for rack in range(fleet.racks)
    ]


def run(
    fleet: Fleet, requests: dict[str, Request], referee: Referee, budget_s: float, hostnames: bool
) -> tuple[str, dict[str, list[int]]]:
    """Kueue's version, and its times for the fastest form of each request.

    Without `hostnames`, Kueue chooses racks and not nodes.
    """
    message = {
        "racks": _racks(fleet),
        "hostnames": hostnames,
        "requests": {name: request._asdict() for name, request in requests.items()},
        "budget_s": budget_s / 2,
        "min_rounds": 1 if fleet.racks >= RACKS[-1] else 2,
    }
    process = subprocess.run(
        [program()], input=json.dumps(message), stdout=subprocess.PIPE, text=True, check=True
    )
    output = json.loads(process.stdout)
    fastest = {}
    for name, request in requests.items():
        forms = output["answers"][name]
        for form in forms:
            peer = f"Kueue ({form['form']})"
            if hostnames:
                referee.check(peer, request, form["places"])
            else:
                referee.check_racks(peer, request, [int(rack) for rack in form["places"]])
        fastest[name] = min((form["samples_ns"] for form in forms), key=median_low)
    return f"{output['kueue']}, built with {output['go']}", fastest
