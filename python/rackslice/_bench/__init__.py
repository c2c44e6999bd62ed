"""What `rackslice bench` measures with. The fuller suite in benches/ builds on it."""
