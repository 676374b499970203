apiVersion: v1
kind: Service
metadata:
  name: model-monitor
spec:
  ports:
    - {name: http, port: 8900, targetPort: http}
