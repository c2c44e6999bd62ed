rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a leader that dies, beside a follower that does not take over
    interval: 1m
    input_series:
      - {series: 'rackslice_last_turn_timestamp_seconds{job="a",pod="1"}', values: 0+60x10 stale}
      - {series: 'rackslice_last_turn_timestamp_seconds{job="a",pod="2"}', values: 0+0x60}
    alert_rule_test:
      - {eval_time: 11m, alertname: RacksliceNotDeciding}
      - eval_time: 50m
        alertname: RacksliceNotDeciding
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: No controller has decided for two minutes, so nothing is placed or repaired.
  - name: a stall, starvation and the brake
    interval: 1m
    input_series:
      - {series: 'rackslice_since_timestamp_seconds{job="a",state="stalled"}', values: 0+0x10 stale}
      - {series: 'rackslice_since_timestamp_seconds{job="a",state="parked"}', values: 0+0x400}
      - {series: 'rackslice_since_timestamp_seconds{job="a",state="rejected"}', values: 0+0x400}
      - {series: 'rackslice_blackout{job="a"}', values: 0 1 1 0 1 1 1 1 1}
    alert_rule_test:
      - {eval_time: 4m, alertname: RacksliceJobStalled}
      - eval_time: 6m
        alertname: RacksliceJobStalled
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: A job has lacked a node for five minutes. `rackslice kube status` says why.
      - {eval_time: 12m, alertname: RacksliceJobStalled}
      - {eval_time: 5h, alertname: RacksliceWorkloadStarved}
      - eval_time: 6h5m
        alertname: RacksliceWorkloadStarved
        exp_alerts:
          - exp_labels: {job: a, state: parked, severity: warning}
            exp_annotations: {summary: A workload has been parked for six hours.}
      - {eval_time: 5m, alertname: RacksliceBrakeOn}
      - eval_time: 8m
        alertname: RacksliceBrakeOn
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: Nodes are going bad faster than hardware does, and repairs are held back.
