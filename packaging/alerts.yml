# Prometheus's alert rules for Tailrace. docs/metrics.md lists them, and alerts.test.yml makes each one fire.
#
# Each cluster has a job of its own, whose name starts with "tailrace". A node's alert has the label `instance`.
# An alert on the cluster or its contents has not, so that it is raised once, whichever node tells of it.
groups:
  - name: tailrace-cluster
    rules:
      - alert: TailraceNotScraped
        expr: absent(up{job=~"tailrace.*"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No job's name starts with "tailrace", so a node that is down would go unnoticed.
          action: Add a job that scrapes every node, or rename the one that does.

      # Without a majority nobody can seal the view, so `view_running` stays 1, and only `node_up` tells.
      - alert: TailraceNoRunningView
        expr: |
          count by (job) (up{job=~"tailrace.*"})
            unless on (job) (tailrace_node_up == 1 or tailrace_disk_full * tailrace_view_running == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No node of {{ $labels.job }} that answers is in a running view, so clients wait."
          action: Start the nodes that are down. The `trouble` line of `tailrace status` says what else is needed.

      # A node that is cut off tells of the cluster as it last knew it, so only those at work count.
      - alert: TailraceMembersDown
        expr: max by (job) (tailrace_members_down and tailrace_node_up == 1) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} runs without {{ $value }} of its nodes. One more failure may stop it."
          action: Start or reconnect those that `tailrace status` shows as down. Replace one that is gone for good.

      - alert: TailraceReplicasCatchingUp
        expr: max by (job) (tailrace_replicas_catching_up and tailrace_node_up == 1) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A replica of {{ $labels.job }} has lacked history for 30 minutes, so some records have too few copies."
          action: Stop no node. `tailrace status` names the replica. Check its node's disk and links.

      # A gap follows an outage, so the count before it may be hours old. If there is none, it is taken as 0.
      - alert: TailraceGap
        expr: |
          max by (job) (max_over_time(tailrace_gaps[1h]))
            > (max by (job) (max_over_time(tailrace_gaps[1d] offset 1h)) or 0 * max by (job) (max_over_time(tailrace_gaps[1h])))
        labels: { severity: critical }
        annotations:
          summary: "The log of {{ $labels.job }} has a new gap: acknowledged records may be lost."
          action: "`tailrace status` lists the gap. Have the writers send again what they appended just before it."

      # The wait is longer than the window, so the one burst of a rolling restart does not count.
      - alert: TailraceViewsChurning
        expr: max by (job) (tailrace_view) - max by (job) (tailrace_view offset 10m) > 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has changed its view {{ $value }} times in 10 minutes, each with a pause."
          action: The controller's log names the node at fault. Check its links, its disk and its CPUs.

      - alert: TailraceStatusWarns
        expr: max by (job) (tailrace_warnings) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The memory, the time or the level of {{ $labels.job }} needs an operator."
          action: "`tailrace status` shows each warning with its remedy."

  - name: tailrace-nodes
    rules:
      - alert: TailraceNodeDown
        expr: up{job=~"tailrace.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped, so none of its other alerts can fire."
          action: Start the node. If it runs, Prometheus's page of targets says whether the token or the certificate is at fault.

      # A full disk, and a cluster in which no node works, have alerts of their own.
      - alert: TailraceNodeUnwell
        expr: (tailrace_node_up == 0 unless tailrace_disk_full == 1) and on (job) tailrace_node_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} answers, but does no work for its cluster."
          action: Its `/health` gives the reason. Check its links to the other nodes, and its disk.

      - alert: TailraceDiskFull
        expr: max_over_time(tailrace_disk_full[2m]) == 1
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, and appends are refused."
          action: Trim a stream or free some space. `tailrace stream list` names any cursor that holds a trim back.

      - alert: TailraceDiskLow
        expr: min_over_time(tailrace_disk_free_bytes[5m]) < 2 * 1024 ^ 3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."
          action: Trim a stream or free some space. `tailrace stream list` names any cursor that holds a trim back.

      - alert: TailraceDiskFilling
        expr: predict_linear(tailrace_disk_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "At the last hour's rate, the disk of {{ $labels.instance }} is full within 6 hours."
          action: Give the largest streams of `tailrace stream list` retention, and delete cursors that nobody reads by.

      - alert: TailraceDiskDamaged
        expr: tailrace_disk_damaged_places > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has damage on its disk that it has not repaired."
          action: Run `tailrace verify`. If the damage stays and the other replicas are ok, replace the disk and start the node empty.

      - alert: TailraceWritersWaiting
        expr: avg_over_time(tailrace_sequencer_held_bytes[5m]) > 24 * 1024 ^ 2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanize1024 }}B that wait to be ordered or stored. At 32 MiB, writers wait."
          action: Look for a slow disk in `tailrace top`. If all are at their limit, add a shard or append less.

      - alert: TailraceClockSkew
        expr: abs(tailrace_clock_skew_seconds) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} away from the majority's."
          action: Set it right, and check the host's time service. The cluster ignores it meanwhile.

      - alert: TailraceMemoryNearBudget
        expr: tailrace_memory_used_bytes / (tailrace_memory_budget_bytes > 0) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its memory budget. At 90% it refuses new rows."
          action: Raise `memory`, add a node, or drop a table, an index or a flow.

      - alert: TailraceCoreStuck
        expr: tailrace_core_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} has stopped turning."
          action: Keep the node's log, and restart the node.

      # The wait is longer than the window, so a single stall does not count.
      - alert: TailraceCoreStalls
        expr: increase(tailrace_core_stalls_total[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} keeps stalling for 100 ms or more."
          action: Give the core a CPU to itself, and check the host for swapping and CPU limits. `tailrace doctor` checks the rest.

  # Only the leader has these metrics. When it changes they move to another instance, and a scrape or two may lack
  # them. So each rule looks over a window first, which bridges that, and then drops the instance.
  #
  # A lag "grows" if its lowest point of 10 minutes is over 1,000 records above that of the 10 minutes before. One
  # burst makes that so for 10 minutes at most, which is less than the wait.
  - name: tailrace-contents
    rules:
      - alert: TailraceContentsIncomplete
        expr: max by (job) (max_over_time(tailrace_contents_complete[3m])) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The leader of {{ $labels.job }} cannot ask about all its contents, so their alerts may not fire."
          action: Look for a table or a flow that is unavailable, in `tailrace status` and `tailrace flow list`.

      # The cursors that start with an underscore are the system's own.
      - alert: TailraceCursorLagGrowing
        expr: |
          min by (job, stream, cursor) (min_over_time(tailrace_cursor_lag_records{cursor!~"_.*"}[10m]))
            - min by (job, stream, cursor) (min_over_time(tailrace_cursor_lag_records[10m] offset 10m)) > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The cursor {{ $labels.cursor }} keeps falling behind {{ or $labels.stream \"the log\" }}."
          action: Start its reader, or speed it up. If nobody reads by it, `tailrace cursor delete` lets its stream be trimmed.

      - alert: TailraceGroupLagGrowing
        expr: |
          min by (job, stream, group) (min_over_time(tailrace_group_lag_records[10m]))
            - min by (job, stream, group) (min_over_time(tailrace_group_lag_records[10m] offset 10m)) > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} keeps falling behind {{ $labels.stream }}."
          action: Start more workers. `tailrace group list` shows how many it has, and what they have in flight.

      - alert: TailraceGroupWithoutWorkers
        expr: |
          min by (job, stream, group) (min_over_time(tailrace_group_lag_records[3m])) > 0
            and max by (job, stream, group) (max_over_time(tailrace_group_workers[3m])) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Records of {{ $labels.stream }} have waited 30 minutes for the group {{ $labels.group }}, which has no worker."
          action: Start a worker. If the group is not needed, `tailrace group delete` lets its stream be trimmed.

      # The log keeps this count, so the next leader goes on with it. `increase` would miss a rise between two leaders.
      - alert: TailraceDeadLetters
        expr: |
          max by (job, stream, group) (last_over_time(tailrace_group_dead_letters_total[3m]))
            - min by (job, stream, group) (min_over_time(tailrace_group_dead_letters_total[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} has given up on {{ $value }} of the records of {{ $labels.stream }} in 30 minutes."
          action: Read its dead letters, by default STREAM.GROUP.dead, with `--json`. The header `tailrace-reason` says why.

      - alert: TailraceKafkaGroupLagGrowing
        expr: |
          min by (job, topic, group) (min_over_time(tailrace_kafka_group_lag_records[10m]))
            - min by (job, topic, group) (min_over_time(tailrace_kafka_group_lag_records[10m] offset 10m)) > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The Kafka group {{ $labels.group }} keeps falling behind {{ $labels.topic }}."
          action: Start more consumers, up to one for each partition, and check that they commit their offsets.

      - alert: TailraceFlowStopped
        expr: max by (job, flow) (max_over_time(tailrace_flow_running[3m])) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The flow {{ $labels.flow }} is stopped, and keeps its input from being trimmed."
          action: Run `tailrace flow resume`, or `tailrace flow delete` if it is not needed.

      # A blocked flow counts as running.
      - alert: TailraceFlowStuck
        expr: |
          min by (job, flow, task) (min_over_time(tailrace_flow_backlog_records[5m])) > 0
            and max by (job, flow, task) (max_over_time(tailrace_flow_records_in_total[5m]))
              == min by (job, flow, task) (min_over_time(tailrace_flow_records_in_total[5m]))
            and on (job, flow) min by (job, flow) (min_over_time(tailrace_flow_running[5m])) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Task {{ $labels.task }} of the flow {{ $labels.flow }} takes none of the records that wait for it."
          action: "`tailrace flow status` says what blocks it, such as a dropped table or a node that is out of memory."

      - alert: TailraceFlowBacklogGrowing
        expr: |
          min by (job, flow, task) (min_over_time(tailrace_flow_backlog_records[10m]))
            - min by (job, flow, task) (min_over_time(tailrace_flow_backlog_records[10m] offset 10m)) > 1000
            and on (job, flow) max by (job, flow) (max_over_time(tailrace_flow_running[3m])) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Task {{ $labels.task }} of the flow {{ $labels.flow }} keeps falling behind its input."
          action: Find the task's operators in `tailrace flow status`. Raise their `parallelism`, or shed load with `tailrace flow update`.

      # The log keeps this count too.
      - alert: TailraceFlowErrors
        expr: |
          sum by (job, flow) (
            max by (job, flow, task) (last_over_time(tailrace_flow_errors_total[3m]))
              - min by (job, flow, task) (min_over_time(tailrace_flow_errors_total[30m]))
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: "The flow {{ $labels.flow }} could not process {{ $value }} of its records in 30 minutes."
          action: "The stream {{ $labels.flow }}.errors has each record, with the operator and the reason."

  # Every node has these metrics.
  - name: tailrace-tokens
    rules:
      - alert: TailraceTokenFull
        expr: max by (job, token) (max_over_time(tailrace_token_storage_full[2m])) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The token {{ $labels.token }} has used up its storage, and its writes are refused."
          action: Trim or delete some of its streams, or give its clients a token with a larger `--storage`.

      - alert: TailraceTokenSlowed
        expr: max by (job, token) (rate(tailrace_token_slowed_seconds_total[5m])) > 0.1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The clients of the token {{ $labels.token }} have been held to its rate for 30 minutes."
          action: Have them send less, or give them a token with a higher `--rate`.
