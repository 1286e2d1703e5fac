# promtool test rules packaging/alerts.test.yml
#
# A series has a value a minute. Each case lists all the alerts that fire, so any other fails it. In the cases on
# contents the leader changes from a to b while the rule waits, and the scrape between them has nothing.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy cluster under load, with a rolling restart, a burst and one stall
    interval: 1m
    input_series:
      - { series: 'up{job="tailrace", instance="a"}', values: 1x39 0 1x79 }
      - { series: 'up{job="tailrace", instance="b"}', values: 1x41 0 1x77 }
      - { series: 'up{job="other", instance="x"}', values: 0x120 }
      - { series: 'tailrace_node_up{job="tailrace", instance="a"}', values: 1x39 stale 0 1x78 }
      - { series: 'tailrace_node_up{job="tailrace", instance="b"}', values: 1x41 stale 1x77 }
      - { series: 'tailrace_view_running{job="tailrace", instance="b"}', values: 1x120 }
      - { series: 'tailrace_view{job="tailrace", instance="b"}', values: 3x39 5 7 9 11x77 }
      - { series: 'tailrace_members_down{job="tailrace", instance="b"}', values: 0x39 1 1 0x78 }
      - { series: 'tailrace_replicas_catching_up{job="tailrace", instance="b"}', values: 0x39 1x10 0x69 }
      - { series: 'tailrace_gaps{job="tailrace", instance="b"}', values: 0x120 }
      - { series: 'tailrace_warnings{job="tailrace", instance="b"}', values: 0x42 1x4 0x72 }
      - { series: 'tailrace_disk_full{job="tailrace", instance="b"}', values: 0x120 }
      - { series: 'tailrace_disk_free_bytes{job="tailrace", instance="b"}', values: 5e11-1e8x60 5e11-1e8x59 }
      - { series: 'tailrace_disk_damaged_places{job="tailrace", instance="b"}', values: 0x20 1 0x98 }
      - { series: 'tailrace_sequencer_held_bytes{job="tailrace", instance="b"}', values: 1e6x69 33e6x2 1e6x47 }
      - { series: 'tailrace_clock_skew_seconds{job="tailrace", instance="b"}', values: 0.02x120 }
      - { series: 'tailrace_memory_budget_bytes{job="tailrace", instance="b"}', values: 1e9x120 }
      - { series: 'tailrace_memory_used_bytes{job="tailrace", instance="b"}', values: 4e8x39 85e7 4e8x79 }
      - { series: 'tailrace_core_up{job="tailrace", instance="b", core="0"}', values: 1x19 0 1x99 }
      - { series: 'tailrace_core_stalls_total{job="tailrace", instance="b", core="0"}', values: 0x19 1x22 0x77 }
      - { series: 'tailrace_contents_complete{job="tailrace", instance="a"}', values: 1x38 0 stale }
      - { series: 'tailrace_contents_complete{job="tailrace", instance="b"}', values: _x41 1x79 }
      - { series: 'tailrace_cursor_lag_records{job="tailrace", instance="b", stream="s", cursor="c"}', values: _x41 5x28 1e6-2e4x50 }
      - { series: 'tailrace_cursor_lag_records{job="tailrace", instance="b", stream="s", cursor="_own"}', values: _x41 0+1e4x79 }
      - { series: 'tailrace_group_lag_records{job="tailrace", instance="b", stream="s", group="g"}', values: _x41 5x28 1e6-2e4x50 }
      - { series: 'tailrace_group_workers{job="tailrace", instance="b", stream="s", group="g"}', values: _x41 2x79 }
      - { series: 'tailrace_group_dead_letters_total{job="tailrace", instance="a", stream="s", group="g"}', values: 7x39 stale }
      - { series: 'tailrace_group_dead_letters_total{job="tailrace", instance="b", stream="s", group="g"}', values: _x41 7x79 }
      - { series: 'tailrace_kafka_group_lag_records{job="tailrace", instance="b", topic="t", group="g"}', values: _x41 5e4x79 }
      - { series: 'tailrace_flow_running{job="tailrace", instance="b", flow="f"}', values: _x41 1x9 0x4 1x64 }
      - { series: 'tailrace_flow_backlog_records{job="tailrace", instance="b", flow="f", task="0"}', values: _x41 5x28 1e6-2e4x50 }
      - { series: 'tailrace_flow_records_in_total{job="tailrace", instance="b", flow="f", task="0"}', values: _x41 0+1e5x79 }
      - { series: 'tailrace_flow_errors_total{job="tailrace", instance="a", flow="f", task="0"}', values: 3x39 stale }
      - { series: 'tailrace_flow_errors_total{job="tailrace", instance="b", flow="f", task="0"}', values: _x41 3x39 0x39 }
      - { series: 'tailrace_token_storage_full{job="tailrace", instance="b", token="t"}', values: 0x120 }
      - { series: 'tailrace_token_slowed_seconds_total{job="tailrace", instance="b", token="t"}', values: 0x69 0+60x5 300x44 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 2h, exp_samples: [] }

  - name: the job has another name
    interval: 1m
    input_series:
      - { series: 'up{job="log", instance="a"}', values: 1x10 }
    promql_expr_test:
      - eval_time: 5m
        expr: &firing 'max without (alertstate) (ALERTS{alertstate="firing"})'
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceNotScraped", severity="warning"}' }

  - name: a majority is down, and the last node still has its view
    interval: 1m
    input_series:
      - { series: 'up{job="tailrace", instance="a"}', values: 1x10 }
      - { series: 'up{job="tailrace", instance="b"}', values: 0x10 }
      - { series: 'tailrace_node_up{job="tailrace", instance="a"}', values: 0x10 }
      - { series: 'tailrace_view_running{job="tailrace", instance="a"}', values: 1x10 }
      - { series: 'tailrace_disk_full{job="tailrace", instance="a"}', values: 0x10 }
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceNoRunningView", severity="critical", job="tailrace"}' }
          - { value: 1, labels: '{alertname="TailraceNodeDown", severity="warning", job="tailrace", instance="b"}' }

  - name: no node answers, while another cluster is well
    interval: 1m
    input_series:
      - { series: 'up{job="tailrace", instance="a"}', values: 0x10 }
      - { series: 'up{job="tailrace-2", instance="x"}', values: 1x10 }
      - { series: 'tailrace_node_up{job="tailrace-2", instance="x"}', values: 1x10 }
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceNoRunningView", severity="critical", job="tailrace"}' }
          - { value: 1, labels: '{alertname="TailraceNodeDown", severity="warning", job="tailrace", instance="a"}' }

  - name: every disk is full
    interval: 1m
    input_series:
      - { series: 'up{job="tailrace", instance="a"}', values: 1x10 }
      - { series: 'tailrace_node_up{job="tailrace", instance="a"}', values: 0x10 }
      - { series: 'tailrace_view_running{job="tailrace", instance="a"}', values: 1x10 }
      - { series: 'tailrace_disk_full{job="tailrace", instance="a"}', values: 1x10 }
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceDiskFull", severity="critical", job="tailrace", instance="a"}' }

  - name: a node is cut off, and tells of a replica that has since caught up
    interval: 1m
    input_series:
      - &up { series: 'up{job="tailrace", instance="a"}', values: 1x300 }
      - &at_work { series: 'tailrace_node_up{job="tailrace", instance="a"}', values: 1x300 }
      - { series: 'tailrace_members_down{job="tailrace", instance="a"}', values: 1x40 }
      - { series: 'tailrace_replicas_catching_up{job="tailrace", instance="a"}', values: 0x40 }
      - { series: 'tailrace_node_up{job="tailrace", instance="b"}', values: 0x40 }
      - { series: 'tailrace_replicas_catching_up{job="tailrace", instance="b"}', values: 1x40 }
    promql_expr_test:
      - { eval_time: 4m, exp_samples: [], expr: *firing }
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceMembersDown", severity="warning", job="tailrace"}' }
          - { value: 1, labels: '{alertname="TailraceNodeUnwell", severity="warning", job="tailrace", instance="b"}' }

  - name: a replica does not catch up
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_replicas_catching_up{job="tailrace", instance="a"}', values: 1x40 }
    promql_expr_test:
      - { eval_time: 29m, exp_samples: [], expr: *firing }
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceReplicasCatchingUp", severity="warning", job="tailrace"}' }

  - name: a first gap, a new node that knows of none, and a second gap after an outage of two hours
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_gaps{job="tailrace", instance="a"}', values: 0x4 1x94 stale _x119 2x80 }
      - { series: 'tailrace_gaps{job="tailrace", instance="b"}', values: _x80 0 1x18 stale }
    promql_expr_test:
      - { eval_time: 4m, exp_samples: [], expr: *firing }
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceGap", severity="critical", job="tailrace"}' }
      - { eval_time: 85m, exp_samples: [], expr: *firing }
      - eval_time: 220m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceGap", severity="critical", job="tailrace"}' }
      - { eval_time: 285m, exp_samples: [], expr: *firing }

  - name: the view changes every minute
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_view{job="tailrace", instance="a"}', values: 1+1x30 }
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceViewsChurning", severity="warning", job="tailrace"}' }

  - name: status keeps warning
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_warnings{job="tailrace", instance="a"}', values: 1x20 }
      - { series: 'tailrace_warnings{job="tailrace", instance="b"}', values: 1x20 }
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceStatusWarns", severity="warning", job="tailrace"}' }

  - name: one disk is low, one is filling, and one is damaged
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_disk_free_bytes{job="tailrace", instance="a"}', values: 1e9x40 }
      - { series: 'tailrace_disk_free_bytes{job="tailrace", instance="b"}', values: 3e11-1e9x40 }
      - { series: 'tailrace_disk_damaged_places{job="tailrace", instance="c"}', values: 2x40 }
    promql_expr_test:
      - eval_time: 35m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceDiskLow", severity="warning", job="tailrace", instance="a"}' }
          - { value: 1, labels: '{alertname="TailraceDiskFilling", severity="warning", job="tailrace", instance="b"}' }
          - { value: 1, labels: '{alertname="TailraceDiskDamaged", severity="warning", job="tailrace", instance="c"}' }

  - name: the disks do not keep up
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_sequencer_held_bytes{job="tailrace", instance="a"}', values: 33e6x15 }
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceWritersWaiting", severity="warning", job="tailrace", instance="a"}' }

  - name: one clock is ahead, and one is behind
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_clock_skew_seconds{job="tailrace", instance="a"}', values: 2x10 }
      - { series: 'tailrace_clock_skew_seconds{job="tailrace", instance="b"}', values: -2x10 }
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceClockSkew", severity="warning", job="tailrace", instance="a"}' }
          - { value: 1, labels: '{alertname="TailraceClockSkew", severity="warning", job="tailrace", instance="b"}' }

  - name: memory is near the budget
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_memory_used_bytes{job="tailrace", instance="a"}', values: 85x10 }
      - { series: 'tailrace_memory_budget_bytes{job="tailrace", instance="a"}', values: 100x10 }
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceMemoryNearBudget", severity="warning", job="tailrace", instance="a"}' }
    alert_rule_test:
      - eval_time: 5m
        alertname: TailraceMemoryNearBudget
        exp_alerts:
          - exp_labels: { severity: warning, job: tailrace, instance: a }
            exp_annotations:
              summary: a has used 85% of its memory budget. At 90% it refuses new rows.
              action: Raise `memory`, add a node, or drop a table, an index or a flow.

  - name: one core is stuck, and one stalls every five minutes
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_core_up{job="tailrace", instance="a", core="0"}', values: 0x20 }
      - { series: 'tailrace_core_stalls_total{job="tailrace", instance="a", core="1"}', values: 0 1x4 2x4 3x4 4x4 }
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceCoreStuck", severity="critical", job="tailrace", instance="a", core="0"}' }
          - { value: 1, labels: '{alertname="TailraceCoreStalls", severity="warning", job="tailrace", instance="a", core="1"}' }

  - name: no leader can ask about everything
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_contents_complete{job="tailrace", instance="a"}', values: 0x4 stale }
      - { series: 'tailrace_contents_complete{job="tailrace", instance="b"}', values: _x6 0x10 }
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceContentsIncomplete", severity="warning", job="tailrace"}' }

  - name: a cursor, a group and a Kafka group fall behind
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_cursor_lag_records{job="tailrace", instance="a", stream="s", cursor="c"}', values: 0+500x19 stale }
      - { series: 'tailrace_cursor_lag_records{job="tailrace", instance="b", stream="s", cursor="c"}', values: _x21 10500+500x30 }
      - { series: 'tailrace_group_lag_records{job="tailrace", instance="a", stream="s", group="g"}', values: 0+500x19 stale }
      - { series: 'tailrace_group_lag_records{job="tailrace", instance="b", stream="s", group="g"}', values: _x21 10500+500x30 }
      - { series: 'tailrace_kafka_group_lag_records{job="tailrace", instance="a", topic="t", group="g"}', values: 0+500x19 stale }
      - { series: 'tailrace_kafka_group_lag_records{job="tailrace", instance="b", topic="t", group="g"}', values: _x21 10500+500x30 }
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceCursorLagGrowing", severity="warning", job="tailrace", stream="s", cursor="c"}' }
          - { value: 1, labels: '{alertname="TailraceGroupLagGrowing", severity="warning", job="tailrace", stream="s", group="g"}' }
          - { value: 1, labels: '{alertname="TailraceKafkaGroupLagGrowing", severity="warning", job="tailrace", topic="t", group="g"}' }

  - name: a few records wait for a group that has no worker
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_group_lag_records{job="tailrace", instance="a", stream="s", group="g"}', values: 3x19 stale }
      - { series: 'tailrace_group_lag_records{job="tailrace", instance="b", stream="s", group="g"}', values: _x21 3x20 }
      - { series: 'tailrace_group_workers{job="tailrace", instance="a", stream="s", group="g"}', values: 0x19 stale }
      - { series: 'tailrace_group_workers{job="tailrace", instance="b", stream="s", group="g"}', values: _x21 0x20 }
    promql_expr_test:
      - { eval_time: 29m, exp_samples: [], expr: *firing }
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceGroupWithoutWorkers", severity="warning", job="tailrace", stream="s", group="g"}' }

  - name: a dead letter and a flow's error come between two leaders
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_group_dead_letters_total{job="tailrace", instance="a", stream="s", group="g"}', values: 7x19 stale }
      - { series: 'tailrace_group_dead_letters_total{job="tailrace", instance="b", stream="s", group="g"}', values: _x21 8x40 }
      - { series: 'tailrace_flow_errors_total{job="tailrace", instance="a", flow="f", task="0"}', values: 0x19 stale }
      - { series: 'tailrace_flow_errors_total{job="tailrace", instance="b", flow="f", task="0"}', values: _x21 1x40 }
    promql_expr_test:
      - { eval_time: 20m, exp_samples: [], expr: *firing }
      - eval_time: 21m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceDeadLetters", severity="warning", job="tailrace", stream="s", group="g"}' }
          - { value: 1, labels: '{alertname="TailraceFlowErrors", severity="warning", job="tailrace", flow="f"}' }
      - { eval_time: 55m, exp_samples: [], expr: *firing }

  - name: a stopped flow is neither stuck nor slow
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_flow_running{job="tailrace", instance="a", flow="f"}', values: 0x9 stale }
      - { series: 'tailrace_flow_running{job="tailrace", instance="b", flow="f"}', values: _x11 0x40 }
      - { series: 'tailrace_flow_backlog_records{job="tailrace", instance="a", flow="f", task="0"}', values: 0+500x9 stale }
      - { series: 'tailrace_flow_backlog_records{job="tailrace", instance="b", flow="f", task="0"}', values: _x11 5500+500x40 }
      - { series: 'tailrace_flow_records_in_total{job="tailrace", instance="a", flow="f", task="0"}', values: 9x9 stale }
      - { series: 'tailrace_flow_records_in_total{job="tailrace", instance="b", flow="f", task="0"}', values: _x11 9x40 }
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceFlowStopped", severity="warning", job="tailrace", flow="f"}' }
      - eval_time: 45m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceFlowStopped", severity="warning", job="tailrace", flow="f"}' }

  - name: a flow is blocked
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_flow_running{job="tailrace", instance="a", flow="f"}', values: 1x2 stale }
      - { series: 'tailrace_flow_running{job="tailrace", instance="b", flow="f"}', values: _x4 1x10 }
      - { series: 'tailrace_flow_backlog_records{job="tailrace", instance="a", flow="f", task="0"}', values: 3x2 stale }
      - { series: 'tailrace_flow_backlog_records{job="tailrace", instance="b", flow="f", task="0"}', values: _x4 3x10 }
      - { series: 'tailrace_flow_records_in_total{job="tailrace", instance="a", flow="f", task="0"}', values: 9x2 stale }
      - { series: 'tailrace_flow_records_in_total{job="tailrace", instance="b", flow="f", task="0"}', values: _x4 9x10 }
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceFlowStuck", severity="warning", job="tailrace", flow="f", task="0"}' }

  - name: a flow is too slow
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_flow_running{job="tailrace", instance="a", flow="f"}', values: 1x19 stale }
      - { series: 'tailrace_flow_running{job="tailrace", instance="b", flow="f"}', values: _x21 1x30 }
      - { series: 'tailrace_flow_backlog_records{job="tailrace", instance="a", flow="f", task="0"}', values: 0+500x19 stale }
      - { series: 'tailrace_flow_backlog_records{job="tailrace", instance="b", flow="f", task="0"}', values: _x21 10500+500x30 }
      - { series: 'tailrace_flow_records_in_total{job="tailrace", instance="a", flow="f", task="0"}', values: 0+100x19 stale }
      - { series: 'tailrace_flow_records_in_total{job="tailrace", instance="b", flow="f", task="0"}', values: _x21 2100+100x30 }
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceFlowBacklogGrowing", severity="warning", job="tailrace", flow="f", task="0"}' }

  - name: one token is full, and one is slowed at a node that restarts
    interval: 1m
    input_series:
      - *up
      - *at_work
      - { series: 'tailrace_token_storage_full{job="tailrace", instance="a", token="t"}', values: 1x40 }
      - { series: 'tailrace_token_storage_full{job="tailrace", instance="b", token="t"}', values: 1x40 }
      - { series: 'tailrace_token_slowed_seconds_total{job="tailrace", instance="a", token="u"}', values: 0+50x19 0+50x20 }
      - { series: 'tailrace_token_slowed_seconds_total{job="tailrace", instance="b", token="u"}', values: 0x40 }
    promql_expr_test:
      - eval_time: 29m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceTokenFull", severity="warning", job="tailrace", token="t"}' }
      - eval_time: 32m
        expr: *firing
        exp_samples:
          - { value: 1, labels: '{alertname="TailraceTokenFull", severity="warning", job="tailrace", token="t"}' }
          - { value: 1, labels: '{alertname="TailraceTokenSlowed", severity="warning", job="tailrace", token="u"}' }
