# Prometheus alert rules for the controller. With the Prometheus Operator, this is the `spec` of a
# PrometheusRule. A pool is told by the `job` label, so scrape each pool under a job of its own.
groups:
  - name: rackslice
    rules:
      - alert: RacksliceNotDeciding
        expr: >-
          time() - max by (job) (max_over_time(rackslice_last_turn_timestamp_seconds[1d])) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No controller has decided for two minutes, so nothing is placed or repaired.
      - alert: RacksliceJobStalled
        expr: time() - min by (job) (rackslice_since_timestamp_seconds{state="stalled"}) > 300
        labels: {severity: critical}
        annotations:
          summary: A job has lacked a node for five minutes. `rackslice kube status` says why.
      - alert: RacksliceWorkloadStarved
        expr: >-
          time() - min by (job, state)
          (rackslice_since_timestamp_seconds{state=~"waiting|parked|unadmitted|binding"}) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: A workload has been {{ $labels.state }} for six hours.
      - alert: RacksliceBrakeOn
        expr: max by (job) (rackslice_blackout) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Nodes are going bad faster than hardware does, and repairs are held back.
