#!/bin/bash
# Run a command once on each node, with task i on the node that rackslice chose for rank i:
#   sbatch --nodes=32 train.sbatch COMMAND...
# With Slurm's block plugin, add --segment=16.
#SBATCH --hold
#SBATCH --comment="rackslice slice_size=16"
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# Slurm sorts a job's nodes by name. Their order by rank is in the job's AdminComment.
note=$(squeue --noheader --job="$job" --Format=admin_comment:)
hosts=$SLURM_JOB_NODELIST
if [[ $note == *" placed ranks="* ]]; then
    hosts=${note##* ranks=}
fi
export SLURM_HOSTFILE="$PWD/hosts-$job.txt"
scontrol show hostnames "$hosts" >"$SLURM_HOSTFILE"

srun --distribution=arbitrary --ntasks="$SLURM_JOB_NUM_NODES" --kill-on-bad-exit "$@" && exit

# Training usually crashes before Slurm sees that a node is down, and a job that has ended is not
# recovered. So ask for another run, though not for ever.
if ((${SLURM_RESTART_COUNT:-0} < 20)); then
    scontrol requeue Incomplete "$job" # Not if it is being cancelled.
fi
exit 1
