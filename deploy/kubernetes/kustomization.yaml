apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - store.yaml

labels:
  - pairs:
      app.kubernetes.io/name: model-monitor
    includeSelectors: true

# The generated name holds a hash of the file, so an edit restarts the daemon.
configMapGenerator:
  - name: model-monitor
    files: [monitor.yaml]

images:
  - name: model-monitor
    newName: registry.example.com/model-monitor  # where you pushed the image built from deploy/Dockerfile
    newTag: latest
