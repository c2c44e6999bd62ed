"""The labels, annotations and object names that the controller reads and writes."""

POOL_LABEL = "rackslice.io/pool"

# On a workload or its pod template.
SLICE_SIZE = "rackslice.io/slice-size"
SLICE_LEVEL = "rackslice.io/slice-level"
WITHIN = "rackslice.io/within"
SPREAD = "rackslice.io/spread"
MOVABLE = "rackslice.io/movable"
MIN_NODES = "rackslice.io/min-nodes"
CHECKPOINT = "rackslice.io/checkpoint"

# On a ClusterQueue, which only the administrator may edit.
PROTECTED = "rackslice.io/protected"
MAX_PRIORITY = "rackslice.io/max-priority"

# Written by the controller.
NODE = "rackslice.io/node"
RANK = "rackslice.io/rank"
WORKLOAD = "rackslice.io/workload"
RETIRED = "rackslice.io/retired"
RESIZED = "rackslice.io/resized"
REQUEUE_AT = "rackslice.io/requeue-at"
REQUEUES = "rackslice.io/requeues"
ADMISSION = "rackslice.io/admission"

KUEUE_SPELLINGS = {
    "kueue.x-k8s.io/podset-slice-size": SLICE_SIZE,
    "kueue.x-k8s.io/podset-slice-required-topology": SLICE_LEVEL,
    "kueue.x-k8s.io/podset-required-topology": WITHIN,
}
KUEUE_ELASTIC = "kueue.x-k8s.io/elastic-job"
KUEUE_API = "/apis/kueue.x-k8s.io/v1beta2"

# How a pod's relay reaches the controller.
RELAY_PORT = 8081
TOKEN_AUDIENCE = "rackslice.io"


def gate(pool: str) -> str:
    """The scheduling gate that holds a pod for this pool's controller."""
    return f"pool.rackslice.io/{pool}"


def object_name(pool: str) -> str:
    """The name of the pool's Deployment, Service, roles, Lease, state and AdmissionCheck."""
    return f"rackslice-{pool}"
