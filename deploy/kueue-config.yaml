# Settings to merge into Kueue's own: controller_manager_config.yaml in the ConfigMap
# kueue-manager-config. Restart Kueue afterwards. `rackslice kube check` says what is missing.

# From 0.19, Kueue evicts a whole job that has lacked one pod for 30 minutes. With this, a job that
# waits for a spare keeps its other nodes. On 0.17 and 0.18, leave this block out.
waitForPodsReady:
  timeout: 30m
  recoveryTimeout: 0s
resources:
  # Kueue admits no pod that asks for a resource which its queue does not cover. A pod that has a
  # node has these too, so they need no quota.
  excludeResourcePrefixes: [rdma/, hugepages-, networking.gke.io.networks/]
  # From 0.18, the same goes for a ResourceClaim. The queues cover these two names.
  deviceClassMappings:
    - name: nvidia.com/gpu
      deviceClassNames: [gpu.nvidia.com]
    - name: nvidia.com/compute-domain-channel
      deviceClassNames: [compute-domain-default-channel.nvidia.com]
