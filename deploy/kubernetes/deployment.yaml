apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-monitor
spec:
  replicas: 1
  strategy:
    type: Recreate  # the old pod must let go of the volume first
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: model-monitor
          image: model-monitor
          args: [run, --listen, "0.0.0.0:8900", -c, /etc/model-monitor/monitor.yaml]
          env:
            - name: STORE_URL
              value: sqlite:////var/lib/model-monitor/monitor.db
          envFrom:
            - secretRef:
                name: model-monitor
          ports:
            - name: http
              containerPort: 8900
          # Up to 10 minutes, so that a migration of a large store is not killed half-way.
          startupProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/model-monitor, readOnly: true}
            - {name: store, mountPath: /var/lib/model-monitor}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: model-monitor
        - name: store
          persistentVolumeClaim:
            claimName: model-monitor
        - name: tmp
          emptyDir: {}
