# ClusterClass/small was not woken by:
#   delete TestControlPlaneTemplate/control-plane
#   remove the owner ClusterClass of TestControlPlaneTemplate/control-plane
version: 1
rules:
  - name: clusterclass-misses-testcontrolplanetemplate
    watch: TestControlPlaneTemplate.infrastructure.cluster.x-k8s.io
    when: 'changed(object.metadata.ownerReferences) || became(deleting())'
    map:
      - owner: {kind: ClusterClass.cluster.x-k8s.io}
