# For `promtool test rules`. Each alert has a subject that must raise it, beside one that must not.
rule_files: [alerts.yaml]
tests:
  - name: a scheduler in trouble
    interval: 1m
    input_series:
      - {series: 'up{job="torpor-scheduler", instance="bad"}', values: 0x60}
      - {series: 'up{job="torpor-scheduler", instance="restarted"}', values: 1x19 0 1x40}
      - {series: 'up{job="other", instance="stranger"}', values: 0x60}
      - {series: 'torpor_certificate_expiry_timestamp_seconds{instance="bad"}', values: 1209000x60}
      - {series: 'torpor_certificate_expiry_timestamp_seconds{instance="good"}', values: 1220000x60}
      - {series: 'torpor_etcd_up{instance="bad"}', values: 0x60}
      - {series: 'torpor_etcd_up{instance="good"}', values: 1x60}
      - {series: 'torpor_etcd_request_seconds_bucket{instance="bad", le="0.1"}', values: 0+90x60}
      - {series: 'torpor_etcd_request_seconds_bucket{instance="bad", le="1"}', values: 0+100x60}
      - {series: 'torpor_etcd_request_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x60}
      - {series: 'torpor_etcd_request_seconds_bucket{instance="good", le="0.1"}', values: 0+999x60}
      - {series: 'torpor_etcd_request_seconds_bucket{instance="good", le="1"}', values: 0+1000x60}
      - {series: 'torpor_etcd_request_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x60}
      - {series: 'torpor_loop_stalls_total{instance="bad"}', values: 0+1x60}
      - {series: 'torpor_loop_stalls_total{instance="good"}', values: 0x15 1x45}
      - {series: 'torpor_etcd_full{cluster="bad"}', values: 1x60}
      - {series: 'torpor_etcd_full{cluster="good"}', values: 0x19 1 0x40}
      - {series: 'torpor_etcd_bytes{cluster="bad", kind="records"}', values: 55x60}
      - {series: 'torpor_etcd_bytes{cluster="bad", kind="quota"}', values: 100x60}
      - {series: 'torpor_etcd_bytes{cluster="good", kind="records"}', values: 45x60}
      - {series: 'torpor_etcd_bytes{cluster="good", kind="quota"}', values: 100x60}
      - {series: 'torpor_sweeper{cluster="bad", instance="1"}', values: 0x60}
      - {series: 'torpor_sweeper{cluster="good", instance="2"}', values: 0x60}
      - {series: 'torpor_sweeper{cluster="good", instance="3"}', values: 1x60}
      - {series: 'torpor_region_probe_failures_total{instance="bad", region="b"}', values: 0+20x60}
      - {series: 'torpor_region_probe_failures_total{instance="good", region="b"}', values: 0x17 1x43}
      - {series: 'torpor_rpc_calls_total{instance="bad", code="0"}', values: 0+90x60}
      - {series: 'torpor_rpc_calls_total{instance="bad", code="14"}', values: 0+10x60}
      - {series: 'torpor_rpc_calls_total{instance="good", code="5"}', values: 0+99x60}
      - {series: 'torpor_rpc_calls_total{instance="good", code="14"}', values: 0+1x60}
    promql_expr_test:
      - expr: count by (alertname, cluster, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TorporDaemonDown", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporCertificateExpires", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporEtcdUnreachable", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporEtcdSlow", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporLoopStalls", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporEtcdFull", cluster="bad"}', value: 1}
          - {labels: '{alertname="TorporEtcdFills", cluster="bad"}', value: 1}
          - {labels: '{alertname="TorporNoSweeper", cluster="bad"}', value: 1}
          - {labels: '{alertname="TorporRegionUnreachable", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporCallsFail", instance="bad"}', value: 1}

  - name: a fleet in trouble, which two schedulers report
    interval: 1m
    input_series:
      - {series: 'torpor_nodes{instance="1", pool="bad", state="lost"}', values: 1x60}
      - {series: 'torpor_nodes{instance="2", pool="bad", state="lost"}', values: 1x60}
      - {series: 'torpor_nodes{instance="1", pool="good", state="ready"}', values: 3x60}
      - {series: 'torpor_lifecycle_events_total{cluster="bad", kind="recovered"}', values: 0x15 2x45}
      - {series: 'torpor_lifecycle_events_total{cluster="bad", kind="node_drain_failed"}', values: 0x15 1x45}
      - {series: 'torpor_lifecycle_events_total{cluster="good", kind="recovered"}', values: 0 2x60}
      - {series: 'torpor_lifecycle_events_total{cluster="good", kind="node_drain_failed"}', values: 0 1x60}
      - {series: 'torpor_lifecycle_events_total{cluster="good", kind="started"}', values: 0+5x60}
      - {series: 'torpor_pool_unmet{instance="1", pool="bad", resource="runners"}', values: 2x60}
      - {series: 'torpor_pool_unmet{instance="2", pool="bad", resource="runners"}', values: 2x60}
      - {series: 'torpor_pool_unmet{instance="1", pool="good", resource="runners"}', values: 0x17 2x2 0x40}
      - {series: 'torpor_pool_placed{pool="bad", resource="runners"}', values: 950x60}
      - {series: 'torpor_pool_capacity{pool="bad", resource="runners"}', values: 1000x60}
      - {series: 'torpor_pool_placed{pool="good", resource="runners"}', values: 850x60}
      - {series: 'torpor_pool_capacity{pool="good", resource="runners"}', values: 1000x60}
      - {series: 'torpor_pool_placed{pool="cordoned", resource="runners"}', values: 5x60}
      - {series: 'torpor_pool_capacity{pool="cordoned", resource="runners"}', values: 0x60}
    promql_expr_test:
      - expr: count by (alertname, cluster, pool) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TorporNodeLost", pool="bad"}', value: 1}
          - {labels: '{alertname="TorporDisksRolledBack", cluster="bad"}', value: 1}
          - {labels: '{alertname="TorporDrainFailed", cluster="bad"}', value: 1}
          - {labels: '{alertname="TorporRunnersWait", pool="bad"}', value: 1}
          - {labels: '{alertname="TorporPoolNearlyFull", pool="bad"}', value: 1}

  - name: a node in trouble
    interval: 1m
    input_series:
      - {series: 'torpor_node_fenced{instance="bad"}', values: 1x60}
      - {series: 'torpor_node_fenced{instance="good"}', values: 0x59 1}
      - {series: 'torpor_node_starved{instance="bad"}', values: 1x60}
      - {series: 'torpor_node_starved{instance="good"}', values: 0x60}
      - {series: 'torpor_node_unhealthy{instance="bad"}', values: 1x60}
      - {series: 'torpor_node_unhealthy{instance="good"}', values: 0x58 1 1}
      - {series: 'torpor_node_disks{instance="bad", state="set_aside"}', values: 1x60}
      - {series: 'torpor_node_disks{instance="good", state="set_aside"}', values: 0x60}
      - {series: 'torpor_node_disks{instance="good", state="running"}', values: 1x60}
      - {series: 'torpor_node_disk_free_bytes{instance="bad"}', values: 2000-10x60}
      - {series: 'torpor_node_disk_free_bytes{instance="good"}', values: 2000-5x60}
      - {series: 'torpor_bridge_up{instance="bad"}', values: 0x60}
      - {series: 'torpor_bridge_up{instance="good"}', values: 1x60}
      - {series: 'torpor_bridge_audit_backlog_ratio{instance="bad"}', values: 0.6x60}
      - {series: 'torpor_bridge_audit_backlog_ratio{instance="good"}', values: 0.4x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="TorporNodeFenced", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporNodeStarved", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporNodeUnhealthy", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporDisksSetAside", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporNodeDiskFills", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporBridgeDown", instance="bad"}', value: 1}
          - {labels: '{alertname="TorporAuditBacklog", instance="bad"}', value: 1}
