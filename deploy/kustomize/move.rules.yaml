version: 1
rules:
  - name: wake-vsphere-machines
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUnpausedAndInfrastructureReady()
    waitsFor: "!capi.paused() && capi.infrastructureReady()"
    map:
      - use: capi.clusterToInfraMachines
        with: {kind: VSphereMachine.infrastructure.cluster.x-k8s.io}
