# A Machine waits for its Node, which is in the workload cluster. kubewake connects to each cluster that a Machine
# waits in, by the kubeconfig that Cluster API keeps in a Secret.
version: 1
clusters:
  workload:
    of: Cluster.cluster.x-k8s.io
    while: capi.controlPlaneInitialized()
    kubeconfig: {secret: 'object.metadata.name + "-kubeconfig"'}
waits:
  - name: node
    waiter: Machine.cluster.x-k8s.io
    while: has(object.spec.providerID) && !has(object.status.nodeRef)
    needs:
      - name: node
        of:
          - ref: {kind: Cluster.cluster.x-k8s.io, from: object.spec.clusterName}
          - enter: workload
          - lookup: {kind: Node, fields: {spec.providerID: waiter.spec.providerID}}
        any: true
