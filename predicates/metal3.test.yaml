# Each rule wakes a Passed object named after itself, so a step's `expect` says which predicates passed.
version: 1
rules:
  - name: available
    watch: BareMetalHost.metal3.io
    when: metal3.hostInState("available")
    map: [{ref: {kind: Passed.example.com, from: '"available"'}}]
  - name: requested
    watch: BareMetalHost.metal3.io
    when: metal3.hostDeletionRequested()
    map: [{ref: {kind: Passed.example.com, from: '"requested"'}}]
  - name: deprovisioned
    watch: BareMetalHost.metal3.io
    when: metal3.hostDeprovisionedForDeletion()
    map: [{ref: {kind: Passed.example.com, from: '"deprovisioned"'}}]
  - name: deleting
    watch: BareMetalHost.metal3.io
    when: metal3.hostReachedDeleting()
    map: [{ref: {kind: Passed.example.com, from: '"deleting"'}}]
  - name: consumer
    watch: BareMetalHost.metal3.io
    when: changed(object.spec.consumerRef)
    map: [{use: metal3.hostToConsumer, with: {kind: Metal3Machine.infrastructure.cluster.x-k8s.io}}]
tests:
  - name: the three moments of a deletion
    given: &host
      - apiVersion: metal3.io/v1alpha1
        kind: BareMetalHost
        metadata: {namespace: a, name: h, finalizers: [baremetalhost.metal3.io]}
        status: {provisioning: {state: provisioned}}
    steps:
      - patch: BareMetalHost/a/h
        with: {metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}}
        expect: [Passed/a/requested]
      - patch: BareMetalHost/a/h
        with: {status: {provisioning: {state: deprovisioning}}}
        expect: []
      - patch: BareMetalHost/a/h
        with: {status: {provisioning: {state: powering off before delete}}}
        expect: [Passed/a/deprovisioned]
      - patch: BareMetalHost/a/h
        with: {status: {provisioning: {state: deleting}}}
        expect: [Passed/a/deleting]
      - delete: BareMetalHost/a/h
        expect: []

  - name: deprovisioning a host that stays is none of them
    given: *host
    steps:
      - patch: BareMetalHost/a/h
        with: {status: {provisioning: {state: deprovisioning}}}
        expect: []
      - patch: BareMetalHost/a/h
        with: {status: {provisioning: {state: available}}}
        expect: [Passed/a/available]

  - name: the consumer is found in its own namespace, and only if it is of the kind
    given: *host
    steps:
      - patch: BareMetalHost/a/h
        with: {spec: {consumerRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: Metal3Machine, namespace: b, name: m}}}
        expect: [Metal3Machine/b/m]
      - patch: BareMetalHost/a/h
        with: {spec: {consumerRef: {apiVersion: machine.openshift.io/v1beta1, kind: Machine, name: other}}}
        expect: [Metal3Machine/b/m]
      - {patch: BareMetalHost/a/h, with: {spec: {consumerRef: null}}, expect: []}
