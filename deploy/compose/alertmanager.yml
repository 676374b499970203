route:
  receiver: team
  group_by: [alertname, source, model]
  group_wait: 10s

receivers:
  # Alerts only show in Alertmanager's own page until this has slack_configs, webhook_configs or the like.
  - name: team
