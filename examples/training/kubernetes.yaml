# Two slices that train through swaps, moves and drains. kustomization.yaml adds the script.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: protected
  annotations:
    rackslice.io/slice-size: "16"
spec:
  completionMode: Indexed
  completions: 32
  parallelism: 32
  backoffLimitPerIndex: 3
  # The others cannot train without a rank that has failed for good, and would hold their nodes.
  maxFailedIndexes: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: train
      containers:
        - name: trainer
          image: trainer
          command: [rackslice, kube, relay, --]
          args:
            - torchrun
            - --rdzv-backend=rackslice
            - --nnodes=1:64
            - --nproc-per-node=4
            - --max-restarts=100
            - /mnt/script/train.py
            - "100000"
            - /mnt/checkpoints/train.pt
          env:
            - name: RACKSLICE_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            limits: {nvidia.com/gpu: 4}
          volumeMounts:
            - {name: token, mountPath: /run/rackslice}
            - {name: script, mountPath: /mnt/script}
            - {name: checkpoints, mountPath: /mnt/checkpoints}
      volumes:
        # It proves to the controller which pod this is, and is good for nothing else.
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: rackslice.io, path: token}
        - name: script
          configMap: {name: train}
        - name: checkpoints
          persistentVolumeClaim: {claimName: train}
---
# It needs no role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: train
automountServiceAccountToken: false
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: train
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
