"""Scenarios small enough to work out by hand."""

import pytest

from rackslice import Topology, simulate

DAY_S = 86_400
GPUS = 4


def node(rack, index):
    return f"r{rack}n{index:02}"


def fleet(racks):
    tree = {f"r{rack}": [node(rack, index) for index in range(18)] for rack in range(racks)}
    return {"topology": Topology(tree)}


class Story:
    """Writes a day's faults and jobs to files, and runs one policy on them."""

    def __init__(self, folder):
        self.folder = folder

    def faults(self, *outages):
        """Each is (node, start_s, end_s). The last row only makes the log span two days."""
        rows = [*outages, (node(0, 17), 2 * DAY_S, 2 * DAY_S)]
        return {"trace": self._write("faults.csv", "node,start,end", rows), "time_unit": "s"}

    def jobs(self, *jobs, name="jobs.csv"):
        """Each is (submit_s, duration_s, gpus)."""
        return {"trace": self._write(name, "submit,duration,gpus", jobs), "time_unit": "s"}

    def run(self, policy, racks=1, **scenario):
        if isinstance(policy, dict):
            scenario["policy"], policy = {"own": policy}, "own"
        quiet = {"faults": {"model": "none"}, "borrowers": {"demand": "none"}}
        scenario = {"days": 1, "fleet": fleet(racks), "policies": [policy], **quiet, **scenario}
        (result,) = simulate(scenario)["policies"]
        assert sum(result["gpu_hours"].values()) == pytest.approx(racks * 18 * GPUS * 24)
        return result

    def _write(self, name, header, rows):
        path = self.folder / name
        path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
        return path


def node_seconds(result, bucket):
    return pytest.approx(result["gpu_hours"][bucket] * 3600 / GPUS, abs=1e-3)
