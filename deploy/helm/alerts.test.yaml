# promtool test rules deploy/helm/alerts.test.yaml
# Each check is of all the alerts that fire, so one that fires out of turn fails it too.
rule_files: [kubewake/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: nothing fires with a standby, a catch-up of ten minutes, a short fault, or another job's trouble
    interval: 1m
    input_series:
      - &up {series: 'up{job="kubewake", instance="a"}', values: 1x60}
      - {series: 'up{job="kubewake", instance="b"}', values: 0x60}
      - {series: 'kubewake_ready{job="kubewake", instance="a"}', values: 1x30 0x5 1x25}
      - {series: 'kubewake_ready{job="kubewake", instance="b"}', values: 0x60}
      - {series: 'kubewake_leader{job="kubewake", instance="a"}', values: 1x60}
      - {series: 'kubewake_leader{job="kubewake", instance="b"}', values: 0x60}
      - {series: 'kubewake_rule_ready{job="kubewake", instance="a", rule="r"}', values: 1x60}
      - {series: 'kubewake_rules_stale{job="kubewake", instance="a"}', values: 0x60}
      - {series: 'kubewake_rules_stale{job="other", instance="c"}', values: 1x60}
      - {series: 'kubewake_evaluation_errors_total{job="kubewake", instance="a", rule="r"}', values: 0x30 7x30}
      - {series: 'kubewake_retries_total{job="kubewake", instance="a", sink="annotate"}', values: 0x30 9x30}
      - {series: 'kubewake_target_rate_reached_total{job="kubewake", instance="a", sink="annotate"}', values: 0x30 3x30}
      - {series: 'kubewake_queue_age_seconds{job="kubewake", instance="a", sink="annotate"}', values: 0+60x10 0x49}
      - {series: 'kubewake_delivered_total{job="kubewake", instance="a", sink="annotate"}', values: 0+600x60}
      - {series: 'kubewake_queue_age_seconds{job="kubewake", instance="b", sink="annotate"}', values: 0+60x60}
      - {series: 'kubewake_queue_depth{job="kubewake", instance="b", sink="annotate"}', values: 3x60}
      - {series: 'kubewake_delivered_total{job="kubewake", instance="b", sink="annotate"}', values: 5x60}
      - {series: 'kubewake_missed_total{job="kubewake", instance="a", rule="r"}', values: 4x60}
      - {series: 'kubewake_missed_waiters{job="kubewake", instance="a", rule="r"}', values: 0x30 1x2 0x28}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  - name: no replica answers
    interval: 1m
    input_series:
      - {series: 'up{job="kubewake", instance="a"}', values: 0x60}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, rule, sink) (ALERTS{alertstate="firing"})', eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="KubewakeDown"}', value: 1}]}

  - name: it runs and can do nothing
    interval: 1m
    input_series:
      - *up
      - {series: 'kubewake_ready{job="kubewake", instance="a"}', values: 0x60}
      - {series: 'kubewake_leader{job="kubewake", instance="a"}', values: 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="KubewakeNotReady"}', value: 1}
          - {labels: '{alertname="KubewakeNoLeader"}', value: 1}

  - name: trouble with rules
    interval: 1m
    input_series:
      - *up
      - {series: 'kubewake_rule_ready{job="kubewake", instance="a", rule="forbidden"}', values: 0x60}
      - {series: 'kubewake_rule_ready{job="kubewake", instance="a", rule="faulty"}', values: 1x60}
      - {series: 'kubewake_evaluation_errors_total{job="kubewake", instance="a", rule="faulty"}', values: 0+1x60}
      - {series: 'kubewake_rules_stale{job="kubewake", instance="a"}', values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KubewakeRuleCannotRun", rule="forbidden"}', value: 1}
          - {labels: '{alertname="KubewakeEvaluationErrors", rule="faulty"}', value: 1}
          - {labels: '{alertname="KubewakeRulesStale"}', value: 1}

  - name: trouble with sinks, of which a standby has only the stream
    interval: 1m
    input_series:
      - *up
      - {series: 'kubewake_leader{job="kubewake", instance="a"}', values: 1x60}
      - {series: 'kubewake_leader{job="kubewake", instance="b"}', values: 0x60}
      - {series: 'kubewake_retries_total{job="kubewake", instance="a", sink="webhook"}', values: 0+2x60}
      - {series: 'kubewake_target_rate_reached_total{job="kubewake", instance="a", sink="annotate"}', values: 0+60x60}
      - {series: 'kubewake_queue_age_seconds{job="kubewake", instance="a", sink="stdout"}', values: 0+60x60}
      - {series: 'kubewake_queue_depth{job="kubewake", instance="a", sink="stdout"}', values: 3x60}
      - {series: 'kubewake_delivered_total{job="kubewake", instance="a", sink="stdout"}', values: 5x60}
      - {series: 'kubewake_queue_age_seconds{job="kubewake", instance="b", sink="stream"}', values: 0+60x60}
      - {series: 'kubewake_queue_depth{job="kubewake", instance="b", sink="stream"}', values: 3x60}
      - {series: 'kubewake_delivered_total{job="kubewake", instance="b", sink="stream"}', values: 5x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="KubewakeDeliveryFailing", sink="webhook"}', value: 1}
          - {labels: '{alertname="KubewakeWakeLoop", sink="annotate"}', value: 1}
          - {labels: '{alertname="KubewakeSinkStalled", sink="stdout"}', value: 1}
          - {labels: '{alertname="KubewakeSinkStalled", sink="stream"}', value: 1}
          - {labels: '{alertname="KubewakeRequestOverdue", sink="stdout"}', value: 1}
          - {labels: '{alertname="KubewakeRequestOverdue", sink="stream"}', value: 1}

  - name: a sink delivers, and one request still grows old
    interval: 1m
    input_series:
      - *up
      - {series: 'kubewake_queue_age_seconds{job="kubewake", instance="a", sink="annotate"}', values: 0+60x60}
      - {series: 'kubewake_delivered_total{job="kubewake", instance="a", sink="annotate"}', values: 0+3000x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 18m, exp_samples: [{labels: '{alertname="KubewakeRequestOverdue", sink="annotate"}', value: 1}]}

  - name: missed wake-ups, of which a wake mends one
    interval: 1m
    input_series:
      - *up
      - {series: 'kubewake_missed_total{job="kubewake", instance="a", rule="mended"}', values: 0x5 1x55}
      - {series: 'kubewake_missed_waiters{job="kubewake", instance="a", rule="mended"}', values: 0x5 1 0x54}
      - {series: 'kubewake_missed_waiters{job="kubewake", instance="a", rule="ignored"}', values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KubewakeMissedWakeUp", rule="mended"}', value: 1}
          - {labels: '{alertname="KubewakeWaiterStuck", rule="ignored"}', value: 1}

  - name: a waiter stays blocked, beside others that come and go
    interval: 1m
    input_series:
      - {series: 'up{job="kubewake", instance="a"}', values: 1x70}
      - {series: 'kubewake_blocked_age_seconds{job="kubewake", instance="a", rule="stuck", need="n"}', values: 0+60x70}
      - {series: 'kubewake_blocked_age_seconds{job="kubewake", instance="a", rule="busy", need="n"}', values: 600x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m, exp_samples: []}
      - {expr: *firing, eval_time: 62m, exp_samples: [{labels: '{alertname="KubewakeWaiterBlocked", rule="stuck"}', value: 1}]}

  - name: every kind is empty, and then one is not
    interval: 1m
    input_series:
      - *up
      - {series: 'kubewake_objects{job="kubewake", instance="a", kind="Cluster"}', values: 0x40 1x20}
      - {series: 'kubewake_objects{job="kubewake", instance="a", kind="Machine"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 31m, exp_samples: [{labels: '{alertname="KubewakeGuardsNothing"}', value: 1}]}
      - {expr: *firing, eval_time: 45m, exp_samples: []}
