apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: model-monitor
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
