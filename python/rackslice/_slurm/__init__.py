"""The Slurm adapter. Slurm's own job records hold its state; docs/slurm.md describes it."""
