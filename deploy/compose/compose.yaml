# The demo with Prometheus, Alertmanager and Grafana: docker compose -f deploy/compose/compose.yaml up --build
# Nothing here asks for a password, so every port is published on loopback only.
name: model-monitor

services:
  model-monitor:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    command: [demo, --listen, "0.0.0.0:8900"]
    ports: ["127.0.0.1:8900:8900"]
    cap_drop: [ALL]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro

  alertmanager:
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro

  grafana:
    image: grafana/grafana:11.6.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    volumes:
      - ./grafana-datasources.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/model-monitor.yml:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
