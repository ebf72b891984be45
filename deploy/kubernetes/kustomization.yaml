# kubectl apply -k deploy/kubernetes        See "Kubernetes" in docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - volumes.yaml
  - settings.yaml
  - nightly.yaml
  - serving.yaml
# The Dockerfile's `trainer` and `serving` targets. Set `newName` to where you pushed each.
images:
  - name: nextitem
    newName: registry.example.com/nextitem
    newTag: 0.2.0
  - name: nextitem-serving
    newName: registry.example.com/nextitem-serving
    newTag: 0.2.0
