# Cluster/app was not woken by:
#   delete Machine/first
#   create Machine/first late
#   remove metadata.labels["cluster.x-k8s.io/control-plane"] of Machine/first
#   add metadata.labels["cluster.x-k8s.io/control-plane"] of Machine/first late
version: 1
rules:
  - name: cluster-misses-machine
    watch: Machine.cluster.x-k8s.io
    when: 'changed(label("cluster.x-k8s.io/control-plane")) || became(deleting())'
    map:
      - owner: {kind: Cluster.cluster.x-k8s.io}
  - name: cluster-misses-machine-2
    watch: Machine.cluster.x-k8s.io
    when: 'event == "create"'
    map:
      - ref: {kind: Cluster.cluster.x-k8s.io, from: object.spec.clusterName}
