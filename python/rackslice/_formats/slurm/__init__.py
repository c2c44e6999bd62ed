"""Slurm's topology files, host lists and node listings."""
