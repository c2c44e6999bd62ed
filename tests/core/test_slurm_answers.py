"""The requests that real Slurm answered, put to the core on the same free nodes."""

import json

import pytest

from rackslice import Job, Policy, Scheduler, Topology

RACKS = [range(first, first + 18) for first in range(1, 181, 18)]
TOPOLOGY = Topology({f"rack-{rack[0]}": [str(node) for node in rack] for rack in RACKS})


def fit_for_a_slice(free):
    return sum(len(free.intersection(rack)) >= 16 for rack in RACKS)


@pytest.mark.parametrize("version", ["24.11", "26.05"])
def test_all_that_slurm_placed_is_placed_and_as_many_racks_stay_whole(data, version):
    lines = (data / "slurm" / f"placements-{version}.jsonl").read_text().splitlines()
    answers = [a for a in map(json.loads, lines) if a["slurm"] and 1 <= a["segment"] <= 18]
    ours = slurms = 0
    for answer in answers:
        free = {node for rack in answer["free"] for node in rack}
        scheduler = Scheduler(TOPOLOGY, Policy(spares=0))
        if busy := [node for node in TOPOLOGY.nodes if int(node) not in free]:
            scheduler.adopt(Job("others", len(busy), slice_size=1, managed=False), busy)

        job = Job("job", answer["nodes"], slice_size=answer["segment"], spread=answer["spread"])
        assert scheduler.place(job), answer
        ours += fit_for_a_slice(free - set(map(int, scheduler.nodes_of("job"))))
        slurms += fit_for_a_slice(free - set(answer["slurm"]))
    print(f"{len(answers)} requests leave {ours} racks fit for a slice; Slurm left {slurms}")
    assert len(answers) > 100
    assert ours >= slurms
