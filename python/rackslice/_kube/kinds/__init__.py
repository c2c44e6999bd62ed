"""The kinds of workload. The watches, the RBAC and the admission rules come from this list.

A kind that is not here is read from its Kueue Workload alone, and recovered as a whole.
"""

from rackslice._kube.kinds import job, jobset, kubeflow, leaderworkerset, pods, ray, statefulset

# The first that claims a pod has it. A JobSet's pods are a Job's too.
KINDS = (
    jobset.KIND,
    job.KIND,
    pods.KIND,
    leaderworkerset.KIND,
    statefulset.KIND,
    *ray.KINDS,
    *kubeflow.KINDS,
)
