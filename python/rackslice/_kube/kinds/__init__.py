"""The kinds of workload. The watches, the RBAC and the admission rules come from this list."""

from rackslice._kube.kinds import job, jobset, pods

# The first that claims a pod has it. A JobSet's pods are a Job's too.
KINDS = (jobset.KIND, job.KIND, pods.KIND)
