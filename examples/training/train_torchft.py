"""A tiny model under torchft, with one replica to a slice. When a slice fails, the others go on.

Each slice is a job of its own in one `Group`, so it has its own layout and restarts alone. One
lighthouse serves them all, and every node runs:

torchft_lighthouse --bind [::]:29510 --min_replicas 1 --heartbeat_timeout_ms 2000

TORCHFT_LIGHTHOUSE=http://HOST:29510 \\
    torchrun --rdzv-backend=rackslice --nnodes=1:64 --max-restarts=100 train_torchft.py STEPS
"""

import json
import os
import sys
import time
import zlib
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector
from torchft import Manager, ProcessGroupGloo
from torchft.checkpointing.pg_transport import PGTransport

# How long the other slices wait in a collective for one that is frozen.
TIMEOUT = timedelta(seconds=30)

steps = int(sys.argv[1])
job = json.loads(Path(os.environ["RACKSLICE_LAYOUT"]).read_text())["job"]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
parts = {"model": model, "optimizer": optimizer}


def state_dict():
    return {name: part.state_dict() for name, part in parts.items()}


def load_state_dict(state):
    for name, part in parts.items():
        part.load_state_dict(state[name])


# The default group is this slice. torchft joins each rank to the same rank of the other slices.
dist.init_process_group("gloo")
across_slices = ProcessGroupGloo(timeout=TIMEOUT)
manager = Manager(
    across_slices,
    load_state_dict,
    state_dict,
    min_replica_size=1,
    replica_id=job,
    # With these two, no node's name needs to resolve: the layout's addresses are enough.
    hostname=os.environ["MASTER_ADDR"],
    checkpoint_transport=PGTransport(across_slices, TIMEOUT, torch.device("cpu")),
    use_async_quorum=False,
    timeout=2 * TIMEOUT,
    quorum_timeout=timedelta(minutes=10),
)

while manager.current_step() < steps:
    manager.start_quorum()  # A slice that is behind gets the state from another here.
    seed = zlib.crc32(f"{job} {dist.get_rank()} {manager.current_step()}".encode())
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(seed))
    loss = nn.functional.mse_loss(model(inputs), inputs.sin().sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.grad /= dist.get_world_size()
    for parameter in model.parameters():
        manager.allreduce(parameter.grad).wait()
    if manager.should_commit():
        optimizer.step()
        norm = parameters_to_vector(model.parameters()).norm().item()
        step, slices = manager.current_step(), manager.num_participants()
        print(f"step {step}, slices {slices}, loss {loss.item():.3f}, norm {norm}", flush=True)
    time.sleep(0.1)  # Slow enough to watch.

manager.shutdown()
dist.destroy_process_group()
