# Prometheus alert rules for lock-runtime. Add this file to `rule_files`.
groups:
  - name: business-lock
    rules:
      - alert: LockLost
        expr: sum by (job, type) (increase(business_lock_lost_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.type }} lease ended under its holder"
          description: Its work may be partly done. The log's `lock lost` has the key and the reason.

      - alert: LockDegraded
        expr: sum by (job, type) (increase(business_lock_degraded_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.type }} ran without its lock, under fail_open"
          description: Two bodies may have run at once. The log's `running degraded` has the key.

      - alert: LockRedisDown
        expr: sum by (job) (business_lock_redis_down) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Services cannot use Redis
          description: The log's `cannot use Redis` has the cause. Run `lockctl doctor`.

      # A failover refuses calls for some seconds, which stays under this.
      - alert: LockCallsFailing
        expr: >-
          sum by (job, type, outcome)
          (increase(business_lock_calls_total{outcome=~"unavailable|denied|config"}[2m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.type }} calls keep ending as {{ $labels.outcome }}"
          description: Redis is away, full or overloaded, or a setting is wrong. Run `lockctl doctor`.

      - alert: LockRedisForgot
        expr: sum by (job) (increase(business_lock_graces_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Redis restarted, failed over or was flushed
          description: Remembered values and reservations may be gone, so work may be repeated.

      - alert: LockValueNotStored
        expr: sum by (job, type) (increase(business_lock_unstored_values_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.type }} result was not kept"
          description: A retry may repeat its work or get `NotReplayable`. The log has the key.

      # Set the limit far above your slowest body. A leader is old on purpose, so list its type.
      - alert: LockHeldTooLong
        expr: max by (job, type) (business_lock_oldest_hold_seconds{type!~"YOUR_LEADER|ANOTHER"}) > 900
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.type }} lock has been held for over 15 minutes"
          description: Its holder is alive, and may be stuck. `lockctl list` finds it.

      # A client that hangs up now and then is normal. One body a second is not.
      - alert: LockBodiesCutShort
        expr: sum by (job, type) (rate(business_lock_cut_short_total[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.type }} bodies keep being dropped before their end"
          description: Each keeps its key for the cancel delay. A timeout above them may be too short.
