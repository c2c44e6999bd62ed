apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      kubernetes.io/hostname: cpu-0
    name: cpu-0
  spec: {}
  status:
    allocatable: {}
    capacity: {}
    conditions:
    - status: 'True'
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      cloud.google.com/gce-topology-block: b1
      kubernetes.io/hostname: gpu-0
      nvidia.com/gpu.clique: 7a.1
    name: gpu-0
  spec: {}
  status:
    allocatable:
      nvidia.com/gpu: '4'
    capacity:
      nvidia.com/gpu: '4'
    conditions:
    - status: 'True'
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      cloud.google.com/gce-topology-block: b1
      kubernetes.io/hostname: gpu-1
      nvidia.com/gpu.clique: 7a.1
    name: gpu-1
  spec: {}
  status:
    allocatable:
      nvidia.com/gpu: '4'
    capacity:
      nvidia.com/gpu: '4'
    conditions:
    - status: Unknown
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      cloud.google.com/gce-topology-block: b2
      kubernetes.io/hostname: gpu-2
      nvidia.com/gpu.clique: 7a.2
    name: gpu-2
  spec:
    unschedulable: true
  status:
    allocatable:
      nvidia.com/gpu: '4'
    capacity:
      nvidia.com/gpu: '4'
    conditions:
    - status: 'True'
      type: Ready
kind: List
