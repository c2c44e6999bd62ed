"""The simulator's Python side: scenarios in, results out. The simulation itself is in Rust."""
