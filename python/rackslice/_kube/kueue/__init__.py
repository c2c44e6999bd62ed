"""Kueue's objects, and what it is told."""
