# `clusterctl move` creates a Cluster paused and without status, then unpauses it, and its infrastructure
# becomes ready only later. Its VSphereMachines need a wake-up at both moments, under their own names,
# which need not be their Machines'.
version: 1
rules:
  - name: wake-vsphere-machines
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUnpausedAndInfrastructureReady()
    waitsFor: "!capi.paused() && capi.infrastructureReady()"
    map:
      - use: capi.clusterToInfraMachines
        with: {kind: VSphereMachine.infrastructure.cluster.x-k8s.io}
