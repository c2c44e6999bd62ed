"""The Kubernetes controller: Kueue admits, the `Scheduler` places, and kube-scheduler binds.

Each turn of `controller` has three steps. It tells the reconciler what a cache of the cluster shows
(`observe`). It stores the outcome (`store`). Only then does it act (`apply`), by comparing pods
with the stored ranks. No list of unfinished actions is kept: a pod is pinned once its node is
really vacant, which keeps each node's actions in order, after a crash too.
"""
