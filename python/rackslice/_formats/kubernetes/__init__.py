"""Kubernetes' node objects and listings."""
