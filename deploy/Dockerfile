# From the repository's root: docker build -f deploy/Dockerfile -t model-monitor .
FROM python:3.12-slim AS build
COPY . /src
RUN python -m venv /opt/model-monitor \
    && /opt/model-monitor/bin/pip install --no-cache-dir '/src[postgres,mysql,duckdb,trino]'

FROM python:3.12-slim
RUN groupadd --gid 10001 model-monitor \
    && useradd --uid 10001 --gid 10001 --create-home --home-dir /var/lib/model-monitor model-monitor
COPY --from=build /opt/model-monitor /opt/model-monitor
ENV PATH=/opt/model-monitor/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    MODEL_MONITOR_CONFIG=/etc/model-monitor/monitor.yaml
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 10001:10001
WORKDIR /var/lib/model-monitor
VOLUME /var/lib/model-monitor
EXPOSE 8900
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8900/-/healthy')"]
ENTRYPOINT ["model-monitor"]
CMD ["run", "--listen", "0.0.0.0:8900"]
