#!/bin/bash
# Train with PyTorch, so that the job finds a silent node itself and a drain loses no step:
#   sbatch --nodes=32 torchrun.sbatch HOST:PORT ../training/train.py 10000 /shared/train.pt
# HOST:PORT is the adapter's --relay-listen, and the rest is for torchrun. The checkpoint must be
# where every node can reach it. With Slurm's block plugin, add --segment=16.
#SBATCH --hold
#SBATCH --comment="rackslice slice_size=16"
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

adapter=$1
shift
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# A script that fails on every node would otherwise be restarted for ever.
if ((${SLURM_RESTART_COUNT:-0} > 100)); then
    echo "giving up after $SLURM_RESTART_COUNT restarts" >&2
    exit 1
fi

# When a launcher fails, its peers get time to report it, so that the next run has another node in
# its place. If that does not restart the job, ask for another run, unless it is being cancelled.
trap 'sleep 20; scontrol requeue Incomplete "$job"; exit 1' USR2

# The layout gives the ranks. Each node has a step of its own, because the nodes of a shared step
# wait for a frozen one when it ends, until Slurm drains them too.
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    srun --nodes=1 --ntasks=1 --nodelist="$node" \
        rackslice slurm relay --adapter "$adapter" -- \
        torchrun --rdzv-backend=rackslice --nnodes=1:64 --max-restarts=3 "$@" ||
        kill -USR2 $$ &
done
wait
