# Alert rules for Prometheus. The jobs that scrape Torpor must have names that start with "torpor". With several
# regions, give each target a `cluster` label.
groups:
  - name: torpor-daemons
    rules:
      - alert: TorporDaemonDown
        expr: up{job=~"torpor.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Run `torpor doctor` there."
      - alert: TorporCertificateExpires
        # A node's certificate lasts 90 days by default, and is renewed well before this.
        expr: torpor_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} ends within 14 days."
      - alert: TorporLoopStalls
        expr: increase(torpor_loop_stalls_total[10m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.daemon }} on {{ $labels.instance }} keeps stalling. Look at the host's disks and memory."

  - name: torpor-schedulers
    rules:
      - alert: TorporEtcdUnreachable
        expr: torpor_etcd_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach etcd. Run `torpor doctor` there."
      - alert: TorporEtcdSlow
        expr: >-
          histogram_quantile(0.99, sum by (cluster, instance, le) (rate(torpor_etcd_request_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd answers {{ $labels.instance }} slowly. Look at its disks."
      - alert: TorporEtcdFull
        expr: max by (cluster) (torpor_etcd_full) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: etcd is at its quota, and defragmentation has not helped. Delete runners, or raise the quota.
      - alert: TorporEtcdFills
        expr: >-
          min by (cluster) (torpor_etcd_bytes{kind="records"}) / min by (cluster) (torpor_etcd_bytes{kind="quota"}) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Records take over half of etcd's quota. From 60%, the largest tenant can add no more.
      - alert: TorporNoSweeper
        expr: max by (cluster) (torpor_sweeper) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler is elected, so timers, drains and the recovery of lost nodes wait.
      - alert: TorporCallsFail
        # INTERNAL, UNAVAILABLE and DATA_LOSS. The other codes are the caller's doing.
        expr: >-
          sum by (cluster, instance) (rate(torpor_rpc_calls_total{code=~"13|14|15"}[5m]))
          / sum by (cluster, instance) (rate(torpor_rpc_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 5% of the calls to {{ $labels.instance }} fail. See its log."
      - alert: TorporRegionUnreachable
        expr: increase(torpor_region_probe_failures_total[3m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach region {{ $labels.region }}, so calls and moves to it wait."
      - alert: TorporNodeLost
        expr: max by (cluster, pool) (torpor_nodes{state="lost"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has a lost node. Bring it back, or run `torpor node remove`."
      - alert: TorporDisksRolledBack
        expr: sum by (cluster) (increase(torpor_lifecycle_events_total{kind="recovered"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runners have gone back to their last snapshots. `torpor events` names them.
      - alert: TorporDrainFailed
        expr: sum by (cluster) (increase(torpor_lifecycle_events_total{kind="node_drain_failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A drain has failed, so its node is not safe to switch off. See `torpor events`.
      - alert: TorporRunnersWait
        expr: max by (cluster, pool) (torpor_pool_unmet{resource="runners"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Runners wait for a node of pool {{ $labels.pool }}. Add one."
      - alert: TorporPoolNearlyFull
        # Only this resource always has a limit. The others' capacity may be overcommitted without one.
        expr: >-
          max by (cluster, pool) (torpor_pool_placed{resource="runners"})
          / (max by (cluster, pool) (torpor_pool_capacity{resource="runners"}) > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has over 90% of the runners that it takes."

  - name: torpor-nodes
    rules:
      - alert: TorporNodeFenced
        expr: torpor_node_fenced == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no lease, and has frozen its runners. Run `torpor doctor` there."
      - alert: TorporNodeStarved
        expr: torpor_node_starved == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of disk, and has frozen its runners."
      - alert: TorporNodeUnhealthy
        expr: torpor_node_unhealthy == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is unhealthy. `torpor node list` gives the cause."
      - alert: TorporDisksSetAside
        expr: torpor_node_disks{state="set_aside"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps a disk with unstored work, for a time. See `torpor disk list`."
      - alert: TorporNodeDiskFills
        expr: predict_linear(torpor_node_disk_free_bytes[1h], 4 * 3600) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate, the disk of {{ $labels.instance }} is full within four hours."
      - alert: TorporBridgeDown
        expr: torpor_bridge_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The runners on {{ $labels.instance }} have no network. See the node's log."
      - alert: TorporAuditBacklog
        expr: torpor_bridge_audit_backlog_ratio > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Audit events pile up on {{ $labels.instance }}. Look at the schedulers and etcd."
