"""Readers for the files that operators already have: fleets, node health, job and fault logs."""
