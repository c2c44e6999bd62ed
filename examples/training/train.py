"""A tiny model that keeps training when its nodes change. Every node runs:

torchrun --rdzv-backend=rackslice --nnodes=1:64 --max-restarts=100 train.py STEPS CHECKPOINT
"""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from rackslice.training import Replica

steps, checkpoint = int(sys.argv[1]), sys.argv[2]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
replica = Replica({"model": model, "optimizer": optimizer}, checkpoint=checkpoint, backend="gloo")


def train():
    """Called again in each new process group, with the state of the last finished step."""
    parallel = DistributedDataParallel(model)
    while replica.step < steps:
        # A batch depends only on the step and the rank, so a replacement sees the same data.
        seed = replica.step * dist.get_world_size() + dist.get_rank()
        inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(seed))
        loss = nn.functional.mse_loss(parallel(inputs), inputs.sin().sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        replica.commit(checkpoint=replica.step % 100 == 99)
        if dist.get_rank() == 0:
            print(f"step {replica.step}, loss {loss.item():.3f}", flush=True)
        time.sleep(0.1)  # Slow enough to watch.


replica.run(train)
