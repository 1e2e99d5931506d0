# One Application for each overlay, each on the cluster of the same name.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {name: shop, namespace: argocd}
spec:
  goTemplate: true
  generators:
  - git:
      repoURL: https://git.example/telltale.git
      revision: HEAD
      directories:
      - path: examples/kustomize/overlays/*
  template:
    metadata:
      name: "shop-{{ .path.basename }}"
    spec:
      project: default
      source:
        repoURL: https://git.example/telltale.git
        path: "{{ .path.path }}"
      destination:
        name: "{{ .path.basename }}"
