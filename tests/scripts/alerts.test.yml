# For `promtool test rules`: each alert fires when it should, and is quiet at other times.
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'business_lock_lost_total{job="shop",instance="a",type="ORDER"}'
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: LockLost, eval_time: 9m }
      - { alertname: LockLost, eval_time: 25m }
    promql_expr_test:
      - expr: count(ALERTS{alertname="LockLost",alertstate="firing",job="shop"})
        eval_time: 12m
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - series: 'business_lock_degraded_total{job="shop",instance="a",type="ORDER"}'
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: LockDegraded, eval_time: 9m }
      - { alertname: LockDegraded, eval_time: 25m }
    promql_expr_test:
      - expr: count(ALERTS{alertname="LockDegraded",alertstate="firing",job="shop"})
        eval_time: 12m
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - series: 'business_lock_redis_down{job="shop",instance="a"}'
        values: 0 1 0x8 1x5 0x20
    alert_rule_test:
      - { alertname: LockRedisDown, eval_time: 1m }
      - { alertname: LockRedisDown, eval_time: 25m }
    promql_expr_test:
      - expr: count(ALERTS{alertname="LockRedisDown",alertstate="firing",job="shop"})
        eval_time: 14m
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - series: 'business_lock_calls_total{job="shop",type="ORDER",outcome="unavailable"}'
        values: 0 9x15 10+5x20
    alert_rule_test:
      - { alertname: LockCallsFailing, eval_time: 2m }
      - { alertname: LockCallsFailing, eval_time: 7m }
    promql_expr_test:
      - expr: count(ALERTS{alertname="LockCallsFailing",alertstate="firing",job="shop"})
        eval_time: 28m
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - series: 'business_lock_graces_total{job="shop",instance="a"}'
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: LockRedisForgot, eval_time: 9m }
      - { alertname: LockRedisForgot, eval_time: 25m }
    promql_expr_test:
      - expr: count(ALERTS{alertname="LockRedisForgot",alertstate="firing",job="shop"})
        eval_time: 12m
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - series: 'business_lock_unstored_values_total{job="shop",instance="a",type="ORDER"}'
        values: 0x10 1x30
    alert_rule_test:
      - { alertname: LockValueNotStored, eval_time: 9m }
      - { alertname: LockValueNotStored, eval_time: 25m }
    promql_expr_test:
      - expr: count(ALERTS{alertname="LockValueNotStored",alertstate="firing",job="shop"})
        eval_time: 12m
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - series: 'business_lock_oldest_hold_seconds{job="shop",instance="a",type="ORDER"}'
        values: 0+60x20 0x10
    alert_rule_test:
      - { alertname: LockHeldTooLong, eval_time: 10m }
      - { alertname: LockHeldTooLong, eval_time: 25m }
    promql_expr_test:
      - expr: count(ALERTS{alertname="LockHeldTooLong",alertstate="firing",job="shop"})
        eval_time: 18m
        exp_samples: [{ labels: '{}', value: 1 }]
  - interval: 1m
    input_series:
      - series: 'business_lock_cut_short_total{job="shop",instance="a",type="ORDER"}'
        values: 0+1x20 100+120x30
    alert_rule_test:
      - { alertname: LockBodiesCutShort, eval_time: 19m }
      - { alertname: LockBodiesCutShort, eval_time: 25m }
    promql_expr_test:
      - expr: count(ALERTS{alertname="LockBodiesCutShort",alertstate="firing",job="shop"})
        eval_time: 45m
        exp_samples: [{ labels: '{}', value: 1 }]
