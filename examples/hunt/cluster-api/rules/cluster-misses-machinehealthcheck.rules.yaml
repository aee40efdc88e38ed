# Cluster/app was not woken by:
#   delete MachineHealthCheck/app-*
#   remove metadata.labels["topology.cluster.x-k8s.io/owned"] of MachineHealthCheck/app-*
#   set spec.checks.nodeStartupTimeoutSeconds of MachineHealthCheck/app-* to 601
version: 1
rules:
  - name: cluster-misses-machinehealthcheck
    watch: MachineHealthCheck.cluster.x-k8s.io
    when: 'changed(label("topology.cluster.x-k8s.io/owned"), object.spec.checks.nodeStartupTimeoutSeconds) || became(deleting())'
    map:
      - owner: {kind: Cluster.cluster.x-k8s.io}
