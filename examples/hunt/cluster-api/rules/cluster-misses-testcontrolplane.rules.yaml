# Cluster/app was not woken by:
#   remove metadata.labels["topology.cluster.x-k8s.io/owned"] of TestControlPlane/app-*
version: 1
rules:
  - name: cluster-misses-testcontrolplane
    watch: TestControlPlane.infrastructure.cluster.x-k8s.io
    when: changed(label("topology.cluster.x-k8s.io/owned"))
    map:
      - owner: {kind: Cluster.cluster.x-k8s.io}
