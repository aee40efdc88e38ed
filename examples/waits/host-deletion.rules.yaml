# A Metal3Machine acts once its host is being deleted, and again when that host has reached its last state.
version: 1
mappers:
  host: [{referencedBy: {kind: BareMetalHost.metal3.io, from: object.spec.consumerRef, allNamespaces: true}}]
waits:
  - name: host-going-away
    waiter: Metal3Machine.infrastructure.cluster.x-k8s.io
    report: false
    needs:
      - {name: deletion, of: [{use: host}], any: deleting()}
      - {name: deprovisioned, of: [{use: host}], reads: metal3.hostInState("deleting")}
