# Machine/first was not woken by:
#   set spec.paused of Cluster/app to true
#   set spec.paused of Cluster/app to true, and later undo that
version: 1
rules:
  - name: machine-misses-cluster
    watch: Cluster.cluster.x-k8s.io
    when: changed(object.spec.paused)
    map:
      - referencedBy: {kind: Machine.cluster.x-k8s.io, from: object.spec.clusterName}
