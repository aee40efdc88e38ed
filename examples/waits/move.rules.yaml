# A VSphereMachine that is not provisioned yet needs its Machine's bootstrap data, and a Cluster that is unpaused and
# has its infrastructure. After `clusterctl move` those come in any order, and the last of them wakes it.
version: 1
predicates:
  provisioned: object.status.ready || object.status.initialization.provisioned
mappers:
  machine: [{owner: {kind: Machine.cluster.x-k8s.io}}]
waits:
  - name: vsphere-machine
    waiter: VSphereMachine.infrastructure.cluster.x-k8s.io
    while: "!deleting() && !provisioned()"
    needs:
      - name: bootstrap-data
        of: [{use: machine}]
        any: has(object.spec.bootstrap.dataSecretName)
      - name: cluster-infrastructure
        of:
          - use: machine
          - ref: {kind: Cluster.cluster.x-k8s.io, from: object.spec.clusterName}
        any: "!capi.paused() && capi.infrastructureReady()"
