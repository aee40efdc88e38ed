# Cluster/app was not woken by:
#   delete Secret/app-kubeconfig
version: 1
rules:
  - name: cluster-misses-secret
    watch: Secret
    when: 'event == "delete" || became(deleting())'
    map:
      - ref: {kind: Cluster.cluster.x-k8s.io, from: label("cluster.x-k8s.io/cluster-name")}
