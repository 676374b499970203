groups:
  - name: model-monitor-forward
    rules:
      # The leader's word only, as a standby's copy may lag. Without the labels that tell daemons apart,
      # an alert stays the same alert through a takeover or a new pod.
      - record: job_source:model_monitor_alert_firing:leader
        expr: |
          max without (instance, pod, node) (
            model_monitor_alert_firing and on (job, instance) model_monitor_leader == 1
          )

      # For the alert's text, and so only while it fires.
      - record: job_source:model_monitor_alert_value:leader
        expr: |
          max without (instance, pod, node) (model_monitor_alert_value and on (job, instance) model_monitor_leader == 1)
          and job_source:model_monitor_alert_firing:leader == 1

      - record: job_source:model_monitor_alert_threshold:leader
        expr: |
          max without (instance, pod, node) (model_monitor_alert_threshold and on (job, instance) model_monitor_leader == 1)
          and job_source:model_monitor_alert_firing:leader == 1

      # The daemon has already applied `for`. The second half keeps a firing alert as it is, for up to an hour,
      # while no leader reports on its source: otherwise each restart would resolve it and fire it again.
      - alert: ModelMonitorAlert
        expr: |
          job_source:model_monitor_alert_firing:leader == 1
          or (
            max without (alertname, alertstate) (ALERTS{alertname="ModelMonitorAlert"})
            unless on (job, source) job_source:model_monitor_alert_firing:leader
            and on (job, source) last_over_time(job_source:model_monitor_alert_firing:leader{alert="source_down"}[1h])
          )
        labels:
          severity: "{{ $labels.severity }}"
        annotations:
          summary: >-
            {{ $labels.alert }} is firing for {{ with $labels.model }}{{ . }} in {{ end }}{{ $labels.source }}
            {{- with $labels.segment }} ({{ . }} = {{ $labels.value }}){{ else }}{{ with $labels.value }} ({{ . }}){{ end }}{{ end }}
          description: >-
            {{ $own := printf "{job=%q, source=%q, model=%q, alert=%q, segment=%q, value=%q}[1h]"
              $labels.job $labels.source $labels.model $labels.alert $labels.segment $labels.value -}}
            {{ if eq $labels.alert "overdue" }}Fewer actuals have come than usual, so the errors may be hidden. {{ end -}}
            {{ if eq $labels.alert "inputs" }}The newest predictions or features are unlike the model's past. {{ end -}}
            {{ if eq $labels.alert "source_down" }}Its cycles fail, so its figures and alerts are old. {{ end -}}
            {{ with $labels.metric }}It watches {{ . }}{{ with $labels.window }} over {{ . }}{{ end }}. {{ end -}}
            {{ range printf "last_over_time(job_source:model_monitor_alert_value:leader%s)" $own | query -}}
            The value is {{ printf "%.5g" .Value }}. {{ end -}}
            {{ range printf "last_over_time(job_source:model_monitor_alert_threshold:leader%s)" $own | query -}}
            The threshold is {{ printf "%.5g" .Value }}. {{ end -}}
            The status page and `model-monitor alerts` say why it fired.

  - name: model-monitor-health
    rules:
      - alert: ModelMonitorDown
        expr: up{job=~".*model-monitor.*"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: model-monitor on {{ $labels.instance }} cannot be scraped
          description: Unless a standby took over, nothing watches its models. Check the process and its log.

      - alert: ModelMonitorAbsent
        expr: absent(up{job=~".*model-monitor.*"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus has no model-monitor target
          description: No job with model-monitor in its name has a target. Check the scrape configuration and the pod.

      # The ranges here and below keep `for` running through the gaps of a daemon that crashes in every cycle.
      # source_down tells of this sooner, but as a warning unless it is configured otherwise, and it can be muted.
      - alert: ModelMonitorFailing
        expr: |
          min by (job, source) (last_over_time(model_monitor_source_up[5m])) == 0
          unless on (job, source) ALERTS{alertname="ModelMonitorAlert", alert="source_down", severity="critical"}
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: model-monitor cannot tell how the models of {{ $labels.source }} are doing
          description: >-
            Every cycle has failed for 10 minutes: the source cannot be read, or the store cannot be written.
            The status page and the log have the error.

      - alert: ModelMonitorStuck
        expr: |
          time() - max by (job, source) (last_over_time(model_monitor_last_success_timestamp_seconds[5m]) > 0)
            > 3 * max by (job, source) (last_over_time(model_monitor_interval_seconds[5m])) + 600
          unless on (job, source) last_over_time(model_monitor_source_up[5m]) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: model-monitor has stopped updating {{ $labels.source }}
          description: >-
            The last cycle succeeded {{ $value | humanizeDuration }} ago, so gauges and alerts are out of date.
            Check the log for a long read, or a source or store that hangs.

      - alert: ModelMonitorFirstReadUnfinished
        expr: |
          max by (job, source) (last_over_time(model_monitor_interval_seconds[5m]))
          unless on (job, source) last_over_time(model_monitor_last_success_timestamp_seconds[5m]) > 0
          unless on (job, source) last_over_time(model_monitor_source_up[5m]) == 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: model-monitor has never finished reading {{ $labels.source }}
          description: The first read has run for two hours. Check its progress in the log, and run `model-monitor check`.

      # Per source, so that one store's leader does not hide that another store in the same job has none.
      - alert: ModelMonitorNoLeader
        expr: |
          max by (job, source) (model_monitor_interval_seconds)
          unless on (job, source) (model_monitor_interval_seconds and on (job, instance) model_monitor_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No model-monitor daemon is writing {{ $labels.source }}
          description: Only standbys answer. Check that they reach the store, and what else holds its lock.
