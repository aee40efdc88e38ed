# ClusterClass/small was not woken by:
#   delete TestMachineTemplate/hosts
#   remove the owner ClusterClass of TestMachineTemplate/hosts
version: 1
rules:
  - name: clusterclass-misses-testmachinetemplate
    watch: TestMachineTemplate.infrastructure.cluster.x-k8s.io
    when: 'changed(object.metadata.ownerReferences) || became(deleting())'
    map:
      - owner: {kind: ClusterClass.cluster.x-k8s.io}
