# kubectl apply -k examples/training
namespace: research
resources:
  - kubernetes.yaml
configMapGenerator:
  - name: train
    files: [train.py]
images:
  # Any image that has rackslice with its extra `training`.
  - name: trainer
    newName: example.com/trainer
