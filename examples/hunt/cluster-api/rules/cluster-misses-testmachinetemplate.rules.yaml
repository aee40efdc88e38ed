# Cluster/app was not woken by:
#   delete TestMachineTemplate/app-*
#   remove the owner Cluster of TestMachineTemplate/app-*
#   remove metadata.labels["cluster.x-k8s.io/cluster-name"] of TestMachineTemplate/app-*
#   remove metadata.labels["topology.cluster.x-k8s.io/owned"] of TestMachineTemplate/app-*
#   set spec.template.spec.cpus of TestMachineTemplate/app-* to 3
version: 1
rules:
  - name: cluster-misses-testmachinetemplate
    watch: TestMachineTemplate.infrastructure.cluster.x-k8s.io
    when: 'changed(label("cluster.x-k8s.io/cluster-name"), label("topology.cluster.x-k8s.io/owned"), object.metadata.ownerReferences, object.spec.template.spec.cpus) || became(deleting())'
    map:
      - owner: {kind: Cluster.cluster.x-k8s.io}
