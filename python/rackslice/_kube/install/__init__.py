"""What `rackslice kube manifests` prints, and `rackslice kube uninstall` removes."""
