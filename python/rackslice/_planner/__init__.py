"""The capacity planner: probability on a fleet's shape. It places nothing."""
