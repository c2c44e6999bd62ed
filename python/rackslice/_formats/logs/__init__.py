"""Logs of jobs and of faults."""
