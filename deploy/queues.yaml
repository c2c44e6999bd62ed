# Kueue's side of the pool "default". The quotas are larger than any fleet, so that rackslice's
# queue decides who runs next. docs/kubernetes.md says what changes if you lower them. Create the two
# LocalQueues in each tenant's namespace.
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
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: nvl72
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 10M}
            - {name: cpu, nominalQuota: 1M}
            - {name: memory, nominalQuota: 10Pi}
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
    - coveredResources: [nvidia.com/gpu, cpu, memory]
      flavors:
        - name: nvl72
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 10M}
            - {name: cpu, nominalQuota: 1M}
            - {name: memory, nominalQuota: 10Pi}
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
