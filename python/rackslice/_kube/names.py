"""The labels, annotations and object names that the controller reads and writes."""

POOL_LABEL = "rackslice.io/pool"

# On a workload or its pod template.
SLICE_SIZE = "rackslice.io/slice-size"
SLICE_LEVEL = "rackslice.io/slice-level"
NESTED_SLICES = "rackslice.io/nested-slices"
POD_SET_GROUP = "rackslice.io/pod-set-group"
WITHIN = "rackslice.io/within"
SPREAD = "rackslice.io/spread"
SPARES = "rackslice.io/spares"
EXCLUSIVE = "rackslice.io/exclusive"
MOVABLE = "rackslice.io/movable"
MIN_NODES = "rackslice.io/min-nodes"
CHECKPOINT = "rackslice.io/checkpoint"

# On a ClusterQueue, which only the administrator may edit.
PROTECTED = "rackslice.io/protected"
MAX_PRIORITY = "rackslice.io/max-priority"

# On a node.
MAINTENANCE = "rackslice.io/maintenance"

# Written by the controller.
NODE = "rackslice.io/node"
RANK = "rackslice.io/rank"
ROLE = "rackslice.io/role"
WORKLOAD = "rackslice.io/workload"
RETIRED = "rackslice.io/retired"
RESIZED = "rackslice.io/resized"
REQUEUE_AT = "rackslice.io/requeue-at"
REQUEUES = "rackslice.io/requeues"
ADMISSION = "rackslice.io/admission"
REASON = "rackslice.io/reason"

KUEUE_SPELLINGS = {
    "kueue.x-k8s.io/podset-slice-size": SLICE_SIZE,
    "kueue.x-k8s.io/podset-slice-required-topology": SLICE_LEVEL,
    "kueue.x-k8s.io/podset-slice-required-topology-constraints": NESTED_SLICES,
    "kueue.x-k8s.io/podset-group-name": POD_SET_GROUP,
    "kueue.x-k8s.io/podset-required-topology": WITHIN,
}
KUEUE_API = "/apis/kueue.x-k8s.io/v1beta2"
KUEUE_ELASTIC = "kueue.x-k8s.io/elastic-job"
KUEUE_GATE = "kueue.x-k8s.io/admission"
KUEUE_POD_SET = "kueue.x-k8s.io/podset"
KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_WORKLOAD = "kueue.x-k8s.io/workload"

# How a pod's relay reaches the controller.
RELAY_PORT = 8081
TOKEN_AUDIENCE = "rackslice.io"


def gate(pool: str) -> str:
    """The scheduling gate that holds a pod for this pool's controller."""
    return f"pool.rackslice.io/{pool}"


def object_name(pool: str) -> str:
    """The name of each object that the pool has one of: its Deployment, its state, and so on."""
    return f"rackslice-{pool}"
