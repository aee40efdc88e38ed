# A Prometheus rule file. The chart puts the release's own job and namespace in place of job="kubewake".
groups:
  - name: kubewake
    rules:
      - alert: KubewakeDown
        expr: absent(up{job="kubewake"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of kubewake can be scraped.
          description: Nothing wakes the controllers that rely on it. Look at its pods.
      - alert: KubewakeNotReady
        expr: max by (namespace, job) (kubewake_ready{job="kubewake"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of kubewake can run any rule.
          description: Its log names the cause, such as bad rules, missing CRDs, a missing permission or refused credentials.
      - alert: KubewakeNoLeader
        expr: max by (namespace, job) (kubewake_leader{job="kubewake"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of kubewake holds its Lease.
          description: Only the stream is served. The log says why the Lease cannot be had.
      - alert: KubewakeRuleCannotRun
        expr: min by (namespace, job, rule) (kubewake_rule_ready{job="kubewake"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} cannot run.
          description: A kind that it needs cannot be listed or watched. The log names it, and `kubewake rbac` prints the role.
      - alert: KubewakeRulesStale
        expr: max by (namespace, job) (kubewake_rules_stale{job="kubewake"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The rule files have changed, and the old rules still run.
          description: The log says why the new ones were refused. After a restart there will be no old ones to fall back on.
      - alert: KubewakeEvaluationErrors
        expr: sum by (namespace, job, rule) (rate(kubewake_evaluation_errors_total{job="kubewake"}[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: An expression or step of {{ $labels.rule }} keeps failing.
          description: The log has the place and the cause.
      - alert: KubewakeDeliveryFailing
        expr: sum by (namespace, job, sink) (rate(kubewake_retries_total{job="kubewake"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.sink }} sink keeps failing.
          description: Its requests are kept and tried again. The log has the answer that it gets.
      - alert: KubewakeSinkStalled
        # A long catch-up has old requests too, but it moves. A replica that has lost the Lease rightly keeps what it had.
        expr: |
          max by (namespace, job, sink) (
            kubewake_queue_age_seconds{job="kubewake"} > 60
            and rate(kubewake_delivered_total{job="kubewake"}[5m]) == 0
            unless (kubewake_queue_depth{job="kubewake", sink!="stream"} and ignoring (sink) kubewake_leader{job="kubewake"} == 0)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.sink }} sink takes no requests.
          description: Requests are due and none is delivered. Look at whatever receives them.
      - alert: KubewakeRequestOverdue
        expr: |
          max by (namespace, job, sink) (
            kubewake_queue_age_seconds{job="kubewake"} > 900
            unless (kubewake_queue_depth{job="kubewake", sink!="stream"} and ignoring (sink) kubewake_leader{job="kubewake"} == 0)
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A request has waited more than 15 minutes for the {{ $labels.sink }} sink.
          description: The log says whether it fails. If it does not, the sink gets more than --rate or --catch-up-rate lets through.
      - alert: KubewakeWakeLoop
        expr: sum by (namespace, job, sink) (rate(kubewake_target_rate_reached_total{job="kubewake"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An object is woken as fast as the {{ $labels.sink }} sink allows.
          description: Its controller probably answers each wake-up with a change that causes the next. The log names the object and the rule.
      - alert: KubewakeMissedWakeUp
        expr: max by (namespace, job, rule) (increase(kubewake_missed_total{job="kubewake"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A waiter of {{ $labels.rule }} has missed a wake-up in the last hour.
          description: Its controller probably lacks a watch. The log names the object and the cause.
      - alert: KubewakeWaiterStuck
        expr: max by (namespace, job, rule) (kubewake_missed_waiters{job="kubewake"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A waiter of {{ $labels.rule }} has missed a wake-up and is still stuck.
          description: Its controller ignores the wakes, or kubewake only reports. `kubewake doctor` shows the object.
      - alert: KubewakeWaiterBlocked
        expr: max by (namespace, job, rule, need) (kubewake_blocked_age_seconds{job="kubewake"}) > 3600
        labels: {severity: info}
        annotations:
          summary: A waiter of {{ $labels.rule }} has waited for {{ $labels.need }} for more than an hour.
          description: A wake cannot help it. `kubewake doctor` shows the object and the root cause.
      - alert: KubewakeGuardsNothing
        expr: sum by (namespace, job) (kubewake_objects{job="kubewake"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: kubewake has found no object to watch.
          description: Its log names the kinds that are installed. Check the values `packs`, `namespaces` and `selector`.
