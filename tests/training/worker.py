"""The training script of the tests and the benchmark: `worker.py WAY PREFIX [STEPS]`.

The way `restart` knows nothing of rackslice, and saves after every step. The way `replica` saves
on request and at SIGTERM. Both note each step in PREFIX.steps, and end once PREFIX.stop exists. A
worker that finds PREFIX.RANK.crash, .error or .stuck removes it, and so fails in mid-step.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.elastic.utils.store import get_all
from torch.nn.parallel import DistributedDataParallel

way, prefix = sys.argv[1:3]
last_step = int(sys.argv[3]) if sys.argv[3:] else None
checkpoint = Path(f"{prefix}.pt")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
parts = {"model": model, "optimizer": optimizer}


def wrap():
    # Without this, DDP sums its first step in another order, which rounds differently.
    return DistributedDataParallel(model, find_unused_parameters=True)


def goes_on(step):
    if last_step is not None:
        return step < last_step
    time.sleep(0.1)
    stop = torch.tensor(int(Path(f"{prefix}.stop").exists()))
    dist.all_reduce(stop)
    return not stop


def learn(parallel, step):
    generator = torch.Generator().manual_seed(1000 * step + dist.get_rank())
    inputs = torch.randn(16, 8, generator=generator)
    loss = nn.functional.mse_loss(parallel(inputs), inputs.sin().sum(1, keepdim=True))
    for fault in Path(prefix).parent.glob(f"{Path(prefix).name}.{dist.get_rank()}.*"):
        fault.unlink()
        if fault.suffix == ".crash":
            os._exit(1)
        if fault.suffix == ".stuck":
            # As gloo in a transfer that was cut short, this wait inside torch cannot be woken.
            get_all(dist.HashStore(), 0, "never", 1)
        raise RuntimeError("a passing fault")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def note(step):
    tensors = [*model.parameters(), model[1].num_batches_tracked]
    weights = b"".join(tensor.detach().numpy().tobytes() for tensor in tensors)
    fields = {
        "step": step,
        "at": time.time(),
        "weights": hashlib.sha256(weights).hexdigest()[:16],
        "process": os.getpid(),
        "rank": dist.get_rank(),
        "size": dist.get_world_size(),
        "generation": int(os.environ["RACKSLICE_GENERATION"]),
        "node": os.environ["RACKSLICE_NODE"],
        "rack": os.environ["RACKSLICE_RACK"],
        "slice": int(os.environ["RACKSLICE_SLICE"]),
    }
    with open(f"{prefix}.steps", "a") as file:
        file.write(json.dumps(fields) + "\n")


def with_restarts():
    dist.init_process_group("gloo")
    step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    parallel = wrap()
    while goes_on(step):
        learn(parallel, step)
        step += 1
        note(step)
        if dist.get_rank() == 0:
            saved = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"step": step, **saved}, f"{prefix}.scratch")
            os.replace(f"{prefix}.scratch", checkpoint)
    # If DDP outlives the group, it frees it with the GIL held, which gloo's thread may yet need.
    del parallel
    dist.destroy_process_group()


def as_replica():
    from rackslice.training import Replica

    replica = Replica(parts, checkpoint=checkpoint, backend="gloo")

    def train():
        parallel = wrap()
        while goes_on(replica.step):
            learn(parallel, replica.step)
            note(replica.step + 1)
            replica.commit()

    replica.run(train)


{"restart": with_restarts, "replica": as_replica}[way]()
