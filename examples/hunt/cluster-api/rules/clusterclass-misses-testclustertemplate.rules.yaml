# ClusterClass/small was not woken by:
#   delete TestClusterTemplate/network
#   remove the owner ClusterClass of TestClusterTemplate/network
version: 1
rules:
  - name: clusterclass-misses-testclustertemplate
    watch: TestClusterTemplate.infrastructure.cluster.x-k8s.io
    when: 'changed(object.metadata.ownerReferences) || became(deleting())'
    map:
      - owner: {kind: ClusterClass.cluster.x-k8s.io}
