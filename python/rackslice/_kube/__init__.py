"""The Kubernetes controller: Kueue admits, the `Scheduler` places, and kube-scheduler binds.

Each turn of `controller` has three steps. It decides (`fleet`, `admission`, `waiting`), from a
cache of the cluster. It stores the outcome (`store`). Only then does it act (`effects`), by
comparing pods with the stored ranks. No list of unfinished actions is kept: a pod is pinned once
its node is really vacant, which keeps each node's actions in order, after a crash too.
"""
