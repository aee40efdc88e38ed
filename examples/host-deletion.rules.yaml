# A BareMetalHost gets its deletionTimestamp long before it is gone. The machine that uses it is woken at
# once, and again when deprovisioning ends. To act only on the last moment, use metal3.hostReachedDeleting().
version: 1
rules:
  - name: host-going-away
    watch: BareMetalHost.metal3.io
    when: metal3.hostDeletionRequested() || metal3.hostDeprovisionedForDeletion()
    map:
      - use: metal3.hostToConsumer
        with: {kind: Metal3Machine.infrastructure.cluster.x-k8s.io}
