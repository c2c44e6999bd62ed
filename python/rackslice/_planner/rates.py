"""The mean times that the planner and the simulator assume where none are given, in hours."""

# The InfiniteHBD trace has 4.17 outages per 1,000 node-days, which last 133 h on average.
REPAIR_H = 133.0
MTBF_H = 24_000 / 4.17 - REPAIR_H
# From "Sparing Strategies to Minimize Reliability Impact on Large Training Jobs" (MLSys 2026).
RACK_MTBF_H = 10_000.0
RACK_REPAIR_H = 24.0
