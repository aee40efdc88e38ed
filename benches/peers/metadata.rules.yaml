# The move by the tuned peer's route: it takes a Machine's name for its VSphereMachine's, and so reads only its metadata.
version: 1
rules:
  - name: wake-vsphere-machines
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUnpausedAndInfrastructureReady()
    map:
      - use: capi.clusterToObjects
        with: {kind: Machine.cluster.x-k8s.io}
      - ref: {kind: VSphereMachine.infrastructure.cluster.x-k8s.io, from: object.metadata.name}
