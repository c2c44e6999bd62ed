"""The speed suite: rackslice beside its peers and floors. Run `python -m benches.speed`."""
