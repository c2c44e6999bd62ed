"""Kubeflow's TrainJob, which makes a JobSet, and its PyTorchJob, whose master is rank 0."""

from rackslice._kube.kinds import jobset
from rackslice._kube.kinds.kind import Kind

KINDS = (
    Kind(
        group="trainer.kubeflow.org",
        version="v1alpha1",
        name="TrainJob",
        owner_name=jobset.name_in,
        integration="trainer.kubeflow.org/trainjob",
    ),
    Kind(
        group="kubeflow.org",
        version="v1",
        name="PyTorchJob",
        is_joined=True,
        # With restartPolicy Never, a pod that is seen to end fails the job.
        ownership_labels=("training.kubeflow.org/job-name",),
        integration="kubeflow.org/pytorchjob",
    ),
)
