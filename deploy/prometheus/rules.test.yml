# promtool test rules deploy/prometheus/rules.test.yml
# One value a minute. `stale` is what a failed scrape leaves, and `_` is no sample.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: an alert keeps its labels, outlasts a restart, and resolves when the daemon says so
    interval: 1m
    input_series:
      - series: model_monitor_leader{job="model-monitor", instance="a"}
        values: 1 1 1 stale _x6 1 1 1
      - series: model_monitor_alert_firing{job="model-monitor", instance="a", source="s", alert="source_down", severity="warning"}
        values: 0 0 0 stale _x6 0 0 0
      - series: model_monitor_alert_firing{job="model-monitor", instance="a", source="s", model="eta", alert="mae_high", severity="critical", metric="mae", window="24h", segment="city", value="Oslo", team="maps"}
        values: 0 1 1 stale _x6 1 0 0
      - series: model_monitor_alert_value{job="model-monitor", instance="a", source="s", model="eta", alert="mae_high", severity="critical", metric="mae", window="24h", segment="city", value="Oslo", team="maps"}
        values: _ 7.25 7.25 stale _x6 7.25 stale
      - series: model_monitor_alert_threshold{job="model-monitor", instance="a", source="s", model="eta", alert="mae_high", severity="critical", metric="mae", window="24h", segment="city", value="Oslo", team="maps"}
        values: 5 5 5 stale _x6 5 5 5
    alert_rule_test:
      - {eval_time: 0m, alertname: ModelMonitorAlert, exp_alerts: []}
      - eval_time: 1m
        alertname: ModelMonitorAlert
        exp_alerts: &mae_high
          - exp_labels: {job: model-monitor, source: s, model: eta, alert: mae_high, severity: critical, metric: mae, window: 24h, segment: city, value: Oslo, team: maps}
            exp_annotations:
              summary: mae_high is firing for eta in s (city = Oslo)
              description: It watches mae over 24h. The value is 7.25. The threshold is 5. The status page and `model-monitor alerts` say why it fired.
      - {eval_time: 3m, alertname: ModelMonitorAlert, exp_alerts: *mae_high}
      - {eval_time: 9m, alertname: ModelMonitorAlert, exp_alerts: *mae_high}
      - {eval_time: 10m, alertname: ModelMonitorAlert, exp_alerts: *mae_high}
      - {eval_time: 11m, alertname: ModelMonitorAlert, exp_alerts: []}

  - name: a takeover by a lagging standby gives one alert, and the dead leader's last value never comes back
    interval: 1m
    input_series:
      - series: model_monitor_leader{job="model-monitor", instance="a", pod="a"}
        values: 1 1 stale
      - series: model_monitor_alert_firing{job="model-monitor", instance="a", pod="a", source="s", alert="source_down", severity="warning"}
        values: 1 1 stale
      - series: model_monitor_leader{job="model-monitor", instance="b", pod="b"}
        values: 0 0 0 1 1 stale
      - series: model_monitor_alert_firing{job="model-monitor", instance="b", pod="b", source="s", alert="source_down", severity="warning"}
        values: 1 0 0 1 0 stale
    alert_rule_test:
      - eval_time: 0m
        alertname: ModelMonitorAlert
        exp_alerts: &source_down
          - exp_labels: {job: model-monitor, source: s, alert: source_down, severity: warning}
            exp_annotations:
              summary: source_down is firing for s
              description: Its cycles fail, so its figures and alerts are old. The status page and `model-monitor alerts` say why it fired.
      - {eval_time: 2m, alertname: ModelMonitorAlert, exp_alerts: *source_down}
      - {eval_time: 3m, alertname: ModelMonitorAlert, exp_alerts: *source_down}
      - {eval_time: 4m, alertname: ModelMonitorAlert, exp_alerts: []}
      - {eval_time: 6m, alertname: ModelMonitorAlert, exp_alerts: []}

  - name: a retired model's alert resolves at once, and a removed source's after an hour
    interval: 1m
    input_series:
      - series: model_monitor_leader{job="model-monitor", instance="a"}
        values: 1x70
      - series: model_monitor_alert_firing{job="model-monitor", instance="a", source="s", model="old", alert="stale", severity="warning"}
        values: 1 stale
      - series: model_monitor_alert_firing{job="model-monitor", instance="a", source="s", alert="source_down", severity="warning"}
        values: 1 1 1 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: ModelMonitorAlert, exp_alerts: *source_down}
      - {eval_time: 60m, alertname: ModelMonitorAlert, exp_alerts: *source_down}
      - {eval_time: 64m, alertname: ModelMonitorAlert, exp_alerts: []}

  - name: inputs names its column and overdue says what it means, whatever the model is called
    interval: 1m
    input_series:
      - series: model_monitor_leader{job="model-monitor", instance="a"}
        values: "1"
      - series: model_monitor_alert_firing{job="model-monitor", instance="a", source="s", model="a\"}%s", alert="inputs", severity="warning", value="distance"}
        values: "1"
      - series: model_monitor_alert_value{job="model-monitor", instance="a", source="s", model="a\"}%s", alert="inputs", severity="warning", value="distance"}
        values: "3.5"
      - series: model_monitor_alert_firing{job="model-monitor", instance="a", source="s", model="b", alert="overdue", severity="warning"}
        values: "1"
    alert_rule_test:
      - eval_time: 0m
        alertname: ModelMonitorAlert
        exp_alerts:
          - exp_labels: {job: model-monitor, source: s, model: 'a"}%s', alert: inputs, severity: warning, value: distance}
            exp_annotations:
              summary: inputs is firing for a"}%s in s (distance)
              description: The newest predictions or features are unlike the model's past. The value is 3.5. The status page and `model-monitor alerts` say why it fired.
          - exp_labels: {job: model-monitor, source: s, model: b, alert: overdue, severity: warning}
            exp_annotations:
              summary: overdue is firing for b in s
              description: Fewer actuals have come than usual, so the errors may be hidden. The status page and `model-monitor alerts` say why it fired.

  - name: cycles that keep failing are critical, also where a standby still shows the last good one, but only once
    interval: 1m
    input_series:
      - series: model_monitor_leader{job="model-monitor", instance="a"}
        values: 1x15
      - series: model_monitor_source_up{job="model-monitor", instance="a", source="s"}
        values: 1 0x14
      - series: model_monitor_source_up{job="model-monitor", instance="standby", source="s"}
        values: 1x15
      - series: model_monitor_source_up{job="model-monitor", instance="a", source="blip"}
        values: 1 0x8 1 0x4
      - series: model_monitor_source_up{job="model-monitor", instance="a", source="paged"}
        values: 0x15
      - series: model_monitor_alert_firing{job="model-monitor", instance="a", source="paged", alert="source_down", severity="critical"}
        values: 1x15
    alert_rule_test:
      - {eval_time: 10m, alertname: ModelMonitorFailing, exp_alerts: []}
      - eval_time: 12m
        alertname: ModelMonitorFailing
        exp_alerts:
          - exp_labels: {job: model-monitor, source: s, severity: critical}
            exp_annotations:
              summary: model-monitor cannot tell how the models of s are doing
              description: >-
                Every cycle has failed for 10 minutes: the source cannot be read, or the store cannot be written.
                The status page and the log have the error.

  - name: a daemon that stays down is reported, and so is a target that goes away
    interval: 1m
    input_series:
      - series: up{job="model-monitor", instance="a"}
        values: 1 0 0 1 0x6 stale
      - series: up{job="node", instance="a"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 7m, alertname: ModelMonitorDown, exp_alerts: []}
      - eval_time: 9m
        alertname: ModelMonitorDown
        exp_alerts:
          - exp_labels: {job: model-monitor, instance: a, severity: critical}
            exp_annotations:
              summary: model-monitor on a cannot be scraped
              description: Unless a standby took over, nothing watches its models. Check the process and its log.
      - {eval_time: 15m, alertname: ModelMonitorAbsent, exp_alerts: []}
      - eval_time: 16m
        alertname: ModelMonitorAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus has no model-monitor target
              description: No job with model-monitor in its name has a target. Check the scrape configuration and the pod.

  - name: stuck is judged by each source's own interval, through failed scrapes, and not for a failing source
    interval: 1m
    input_series:
      - series: model_monitor_interval_seconds{job="model-monitor", instance="a", source="stuck"}
        values: 60x16 stale 60x3
      - series: model_monitor_last_success_timestamp_seconds{job="model-monitor", instance="a", source="stuck"}
        values: 60x16 stale 60x3
      - series: model_monitor_interval_seconds{job="model-monitor", instance="a", source="fine"}
        values: 60x130
      - series: model_monitor_last_success_timestamp_seconds{job="model-monitor", instance="a", source="fine"}
        values: 0+60x130
      - series: model_monitor_interval_seconds{job="model-monitor", instance="a", source="hourly"}
        values: 3600x130
      - series: model_monitor_last_success_timestamp_seconds{job="model-monitor", instance="a", source="hourly"}
        values: 60x130
      - series: model_monitor_interval_seconds{job="model-monitor", instance="a", source="failing"}
        values: 60x130
      - series: model_monitor_last_success_timestamp_seconds{job="model-monitor", instance="a", source="failing"}
        values: 60x30 stale
      - series: model_monitor_source_up{job="model-monitor", instance="a", source="failing"}
        values: 0x130
      - series: model_monitor_interval_seconds{job="model-monitor", instance="a", source="new"}
        values: 60x130
    alert_rule_test:
      - {eval_time: 19m, alertname: ModelMonitorStuck, exp_alerts: []}
      - eval_time: 21m
        alertname: ModelMonitorStuck
        exp_alerts:
          - exp_labels: {job: model-monitor, source: stuck, severity: critical}
            exp_annotations:
              summary: model-monitor has stopped updating stuck
              description: >-
                The last cycle succeeded 20m 0s ago, so gauges and alerts are out of date.
                Check the log for a long read, or a source or store that hangs.
      - {eval_time: 119m, alertname: ModelMonitorFirstReadUnfinished, exp_alerts: []}
      - eval_time: 125m
        alertname: ModelMonitorFirstReadUnfinished
        exp_alerts:
          - exp_labels: {job: model-monitor, source: new, severity: warning}
            exp_annotations:
              summary: model-monitor has never finished reading new
              description: The first read has run for two hours. Check its progress in the log, and run `model-monitor check`.

  - name: a standby alone is reported, whatever another store's leader does
    interval: 1m
    input_series:
      - series: model_monitor_leader{job="model-monitor", instance="a"}
        values: 1x5 stale
      - series: model_monitor_interval_seconds{job="model-monitor", instance="a", source="s"}
        values: 60x5 stale
      - series: model_monitor_leader{job="model-monitor", instance="b"}
        values: 0x15
      - series: model_monitor_interval_seconds{job="model-monitor", instance="b", source="s"}
        values: 60x15
      - series: model_monitor_leader{job="model-monitor", instance="c"}
        values: 1x15
      - series: model_monitor_interval_seconds{job="model-monitor", instance="c", source="other"}
        values: 60x15
    alert_rule_test:
      - {eval_time: 10m, alertname: ModelMonitorNoLeader, exp_alerts: []}
      - eval_time: 11m
        alertname: ModelMonitorNoLeader
        exp_alerts:
          - exp_labels: {job: model-monitor, source: s, severity: critical}
            exp_annotations:
              summary: No model-monitor daemon is writing s
              description: Only standbys answer. Check that they reach the store, and what else holds its lock.
