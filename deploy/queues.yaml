# Kueue's side of the pool "default". The quotas are larger than any fleet, so that rackslice's
# queue decides who runs next. docs/kubernetes.md says what changes if you lower them. Create the two
# LocalQueues in each tenant's namespace. Kueue admits no pod that asks for a resource which its queue
# does not cover: `rackslice kube check` names those that your nodes have.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: nvl72
# No topologyName: rackslice places. Add tolerations here if your GPU nodes are tainted.
spec: {}
---
# The two queues share no cohort, so a borrower can never use up protected quota.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: protected
  labels:
    rackslice.io/protected: "true"
spec:
  namespaceSelector:
    matchLabels:
      rackslice.io/protected: "true"
  admissionChecksStrategy:
    admissionChecks:
      - name: rackslice-default
  preemption:
    withinClusterQueue: LowerPriority
  resourceGroups:
    - coveredResources:
        - nvidia.com/gpu
        - cpu
        - memory
        - ephemeral-storage
        - hugepages-2Mi
        - rdma/ib
        - rdma/rdma_shared_device_a
        - nvidia.com/mlnxnics
        - vpc.amazonaws.com/efa
        - nvidia.com/compute-domain-channel
      flavors:
        - name: nvl72
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 10M}
            - {name: cpu, nominalQuota: 1M}
            - {name: memory, nominalQuota: 8Pi}
            - {name: ephemeral-storage, nominalQuota: 8Pi}
            - {name: hugepages-2Mi, nominalQuota: 8Pi}
            - {name: rdma/ib, nominalQuota: 100M}
            - {name: rdma/rdma_shared_device_a, nominalQuota: 100M}
            - {name: nvidia.com/mlnxnics, nominalQuota: 100M}
            - {name: vpc.amazonaws.com/efa, nominalQuota: 100M}
            - {name: nvidia.com/compute-domain-channel, nominalQuota: 100M}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: borrowers
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - name: rackslice-default
  resourceGroups:
    - coveredResources:
        - nvidia.com/gpu
        - cpu
        - memory
        - ephemeral-storage
        - hugepages-2Mi
        - rdma/ib
        - rdma/rdma_shared_device_a
        - nvidia.com/mlnxnics
        - vpc.amazonaws.com/efa
        - nvidia.com/compute-domain-channel
      flavors:
        - name: nvl72
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 10M}
            - {name: cpu, nominalQuota: 1M}
            - {name: memory, nominalQuota: 8Pi}
            - {name: ephemeral-storage, nominalQuota: 8Pi}
            - {name: hugepages-2Mi, nominalQuota: 8Pi}
            - {name: rdma/ib, nominalQuota: 100M}
            - {name: rdma/rdma_shared_device_a, nominalQuota: 100M}
            - {name: nvidia.com/mlnxnics, nominalQuota: 100M}
            - {name: vpc.amazonaws.com/efa, nominalQuota: 100M}
            - {name: nvidia.com/compute-domain-channel, nominalQuota: 100M}
---
apiVersion: v1
kind: Namespace
metadata:
  name: research
  labels:
    rackslice.io/protected: "true"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: protected
  namespace: research
spec:
  clusterQueue: protected
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: borrowers
  namespace: research
spec:
  clusterQueue: borrowers
