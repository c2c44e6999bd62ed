"""How long the readers take on generated files of two sizes, ten times apart.

python benches/readers.py [--size 1000000] [--only NAME] [--json]
"""

import argparse
import json
import random
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from rackslice import _core, read_topology
from rackslice._formats.logs.faults import read_faults
from rackslice._formats.logs.jobs import read_jobs

RACK = 18
START = datetime(2024, 1, 1)


def racks(nodes):
    for rack, first in enumerate(range(0, nodes, RACK)):
        yield rack, first, min(first + RACK, nodes) - 1


def block_conf(nodes):
    for rack, first, last in racks(nodes):
        yield f"BlockName=r{rack} Nodes=n[{first:07}-{last:07}]"
    yield "BlockSizes=18,288,4608"


def tree_conf(nodes):
    for rack, first, last in racks(nodes):
        yield f"SwitchName=r{rack} Nodes={','.join(f'n{n}' for n in range(first, last + 1))}"
    for spine, first, last in racks(rack + 1):
        yield f"SwitchName=s{spine} Switches=r[{first}-{last}]"
    yield f"SwitchName=top Switches=s[0-{spine}]"


def topology_yaml(nodes):
    yield "- topology: nvlink\n  block:\n    block_sizes: [18, 288]\n    blocks:"
    for rack, first, last in racks(nodes):
        yield f"      - block: r{rack}\n        nodes: n[{first:07}-{last:07}]"


def node_table(nodes):
    yield "node,rack,block"
    for node in range(nodes):
        yield f"n{node},r{node // RACK},b{node // RACK // 16}"


def node_list(nodes):
    """Only the fields that the reader uses; a real node's object is some 30 times the size."""
    yield '{"apiVersion": "v1", "kind": "List", "items": ['
    for node in range(nodes):
        labels = {"nvidia.com/gpu.clique": f"fabric.{node // RACK}"}
        status = {
            "capacity": {"nvidia.com/gpu": "4"},
            "allocatable": {"nvidia.com/gpu": "4"},
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        item = {"metadata": {"name": f"n{node}", "labels": labels}, "status": status}
        yield ("," if node else "") + json.dumps(item)
    yield "]}"


def jobs(rows):
    """A year of jobs, unsorted: id, submission, wait and run time in seconds, and nodes."""
    draw = random.Random(1).randrange
    for job in range(rows):
        yield job, draw(365 * 86400), draw(3600), draw(1, 200_000), 2 ** draw(9)


def moment(seconds):
    return START + timedelta(seconds=seconds)


def sacct(rows):
    yield "JobID|Submit|Start|End|NNodes|AllocTRES|Timelimit"
    for job, submit, wait, run, nodes in jobs(rows):
        times = (moment(s).isoformat() for s in (submit, submit + wait, submit + wait + run))
        tres = f"cpu={nodes * 8},gres/gpu={nodes * 4},node={nodes}"
        yield f"{job}|{'|'.join(times)}|{nodes}|{tres}|3-00:00:00"


def swf(rows):
    for job, submit, wait, run, nodes in jobs(rows):
        yield f"{job} {submit} {wait} {run} {nodes} -1 -1 {nodes} 259200 -1 1 1 1 -1 1 -1 -1 -1"


def job_table(rows):
    yield "submit,duration,gpus"
    for _, submit, _, run, nodes in jobs(rows):
        yield f"{moment(submit)},{run}.5,{nodes * 4}"


def spreadsheet(rows):
    yield "Submit;Duration;GPUs"
    for _, submit, _, run, nodes in jobs(rows):
        yield f"{moment(submit):%d.%m.%Y %H:%M:%S};{run},5;{nodes * 4}"


def fault_table(rows):
    yield "node,start,end"
    for job, start, _, length, _ in jobs(rows):
        yield f"n{job % 200_000},{moment(start)},{moment(start + length)}"


def count_nodes(path):
    return len(read_topology(path).nodes)


def count_jobs(path):
    return len(read_jobs(path))


CASES = {
    "topology.conf, blocks": (block_conf, count_nodes),
    "topology.conf, tree": (tree_conf, count_nodes),
    "topology.yaml": (topology_yaml, count_nodes),
    "table of nodes": (node_table, count_nodes),
    "Kubernetes JSON": (node_list, count_nodes),
    "sacct": (sacct, count_jobs),
    "SWF": (swf, count_jobs),
    "table of jobs": (job_table, count_jobs),
    "table of jobs, German style": (spreadsheet, count_jobs),
    "table of faults": (fault_table, lambda path: read_faults(path).faults),
}


def measure(write, read, size, repeats):
    """The best of some runs, in CPU seconds: a reader has one thread and waits for nothing."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        with path.open("w") as file:
            file.writelines(line + "\n" for line in write(size))
        timings = []
        for _ in range(repeats):
            start = time.process_time()
            count = read(path)
            timings.append(time.process_time() - start)
            assert count == size, f"read {count} of {size}"
    return min(timings)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1_000_000, help="nodes or rows")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if _core.DEBUG_BUILD:
        parser.error("this is a debug build; run: maturin develop --release")
    sizes = (arguments.size // 10, arguments.size)
    if not arguments.json:
        print(f"{'CPU seconds':28}{sizes[0]:>12,}{sizes[1]:>12,}{'ratio':>8}")
    for name, case in CASES.items():
        if arguments.only in name:
            small, large = (measure(*case, size, arguments.repeats) for size in sizes)
            if arguments.json:
                print(json.dumps({"case": name, "sizes": sizes, "seconds": (small, large)}))
            else:
                print(f"{name:28}{small:12.2f}{large:12.2f}{large / small:8.1f}", flush=True)


if __name__ == "__main__":
    main()
