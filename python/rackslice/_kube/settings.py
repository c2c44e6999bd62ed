"""What the administrator chooses for one pool."""

from dataclasses import dataclass

from rackslice import Policy
from rackslice._formats.kubernetes.health import DEFAULT_RULES, HealthRules


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`rackslice kube run --help` describes each field."""

    pool: str
    namespace: str
    policy: Policy
    node_selector: str = ""
    levels: tuple[str, ...] = ()
    rack_size: int | None = None
    gpus_per_node: int = 4
    gpu_device_class: str = "gpu.nvidia.com"
    health: HealthRules = DEFAULT_RULES
    swap_budget: int = 10
    quota_timeout_s: float = 30
    bind_timeout_s: float = 120
    lease_s: int = 15
    dry_run: bool = False
    has_webhook: bool = False
