"""What `rackslice kube manifests` prints."""
