# Each rule wakes a Passed object named after itself, so a step's `expect` says which predicates passed.
version: 1
rules:
  - name: create-not-paused
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterCreateNotPaused()
    map: [{ref: {kind: Passed.example.com, from: '"create-not-paused"'}}]
  - name: create-provisioned
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterCreateInfraProvisioned()
    map: [{ref: {kind: Passed.example.com, from: '"create-provisioned"'}}]
  - name: create-ready
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterCreateInfraReady()
    map: [{ref: {kind: Passed.example.com, from: '"create-ready"'}}]
  - name: update-unpaused
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUpdateUnpaused()
    map: [{ref: {kind: Passed.example.com, from: '"update-unpaused"'}}]
  - name: update-provisioned
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUpdateInfraProvisioned()
    map: [{ref: {kind: Passed.example.com, from: '"update-provisioned"'}}]
  - name: update-ready
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUpdateInfraReady()
    map: [{ref: {kind: Passed.example.com, from: '"update-ready"'}}]
  - name: unpaused
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUnpaused()
    map: [{ref: {kind: Passed.example.com, from: '"unpaused"'}}]
  - name: transitions
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterPausedTransitions()
    map: [{ref: {kind: Passed.example.com, from: '"transitions"'}}]
  - name: transitions-or-provisioned
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterPausedTransitionsOrInfrastructureProvisioned()
    map: [{ref: {kind: Passed.example.com, from: '"transitions-or-provisioned"'}}]
  - name: transitions-or-ready
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterPausedTransitionsOrInfrastructureReady()
    map: [{ref: {kind: Passed.example.com, from: '"transitions-or-ready"'}}]
  - name: unpaused-and-provisioned
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUnpausedAndInfrastructureProvisioned()
    map: [{ref: {kind: Passed.example.com, from: '"unpaused-and-provisioned"'}}]
  - name: unpaused-and-ready
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterUnpausedAndInfrastructureReady()
    map: [{ref: {kind: Passed.example.com, from: '"unpaused-and-ready"'}}]
  - name: initialized
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterControlPlaneInitialized()
    map: [{ref: {kind: Passed.example.com, from: '"initialized"'}}]
  - name: has-topology
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterHasTopology()
    map: [{ref: {kind: Passed.example.com, from: '"has-topology"'}}]
  - name: version-changed
    watch: Cluster.cluster.x-k8s.io
    when: capi.clusterTopologyVersionChanged()
    map: [{ref: {kind: Passed.example.com, from: '"version-changed"'}}]
tests:
  - name: v1beta1 from a paused arrival to deletion
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}}
        expect: []
      - patch: Cluster/a/c
        with: {spec: {paused: null}}
        expect:
          - Passed/a/update-unpaused
          - Passed/a/unpaused
          - Passed/a/transitions
          - Passed/a/transitions-or-provisioned
          - Passed/a/transitions-or-ready
          - Passed/a/unpaused-and-provisioned
          - Passed/a/unpaused-and-ready
      - patch: Cluster/a/c
        with: {spec: {paused: false}, status: {infrastructureReady: false}}
        expect: []
      - patch: Cluster/a/c
        with: {status: {infrastructureReady: true}}
        expect:
          - Passed/a/update-provisioned
          - Passed/a/update-ready
          - Passed/a/transitions-or-provisioned
          - Passed/a/transitions-or-ready
          - Passed/a/unpaused-and-provisioned
          - Passed/a/unpaused-and-ready
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: ControlPlaneInitialized, status: "False"}]}}
        expect: []
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: ControlPlaneInitialized, status: "True"}]}}
        expect: [Passed/a/initialized]
      - patch: Cluster/a/c
        with: {spec: {paused: true}}
        expect: [Passed/a/transitions, Passed/a/transitions-or-provisioned, Passed/a/transitions-or-ready]
      - delete: Cluster/a/c
        expect: []

  - name: v1beta1 on create, unpaused-and-provisioned needs both
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: unpaused}}
        expect: [Passed/a/create-not-paused, Passed/a/unpaused]
      - create: {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: ready}, spec: {paused: true}, status: {infrastructureReady: true}}
        expect: [Passed/a/create-provisioned, Passed/a/create-ready]
      - create: {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: both}, status: {infrastructureReady: true}}
        expect:
          - Passed/a/create-not-paused
          - Passed/a/unpaused
          - Passed/a/create-provisioned
          - Passed/a/create-ready
          - Passed/a/unpaused-and-provisioned
          - Passed/a/unpaused-and-ready

  - name: v1beta1 a version changes only within a topology
    given: [{apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: c}}]
    steps:
      - patch: Cluster/a/c
        with: {spec: {topology: {class: k, version: v1.33.0}}}
        expect: [Passed/a/has-topology]
      - patch: Cluster/a/c
        with: {spec: {topology: {version: v1.34.0}}}
        expect: [Passed/a/has-topology, Passed/a/version-changed]
      - patch: Cluster/a/c
        with: {spec: {topology: null}}
        expect: []

  - name: v1beta1 a gap that ends paused and not ready can hide only a pause
    given: [{apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: c}}]
    steps:
      - relist: Cluster
        items: [{apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}}]
        expect: [Passed/a/transitions, Passed/a/transitions-or-provisioned, Passed/a/transitions-or-ready]

  - name: v1beta2 from a paused arrival to deletion
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}}
        expect: []
      - patch: Cluster/a/c
        with: {spec: {paused: null}}
        expect:
          - Passed/a/update-unpaused
          - Passed/a/unpaused
          - Passed/a/transitions
          - Passed/a/transitions-or-provisioned
          - Passed/a/transitions-or-ready
          - Passed/a/unpaused-and-provisioned
          - Passed/a/unpaused-and-ready
      - patch: Cluster/a/c
        with: {spec: {paused: false}, status: {initialization: {infrastructureProvisioned: false}}}
        expect: []
      - patch: Cluster/a/c
        with: {status: {initialization: {infrastructureProvisioned: true}}}
        expect:
          - Passed/a/update-provisioned
          - Passed/a/update-ready
          - Passed/a/transitions-or-provisioned
          - Passed/a/transitions-or-ready
          - Passed/a/unpaused-and-provisioned
          - Passed/a/unpaused-and-ready
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: ControlPlaneInitialized, status: "False"}]}}
        expect: []
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: ControlPlaneInitialized, status: "True"}]}}
        expect: [Passed/a/initialized]
      - patch: Cluster/a/c
        with: {spec: {paused: true}}
        expect: [Passed/a/transitions, Passed/a/transitions-or-provisioned, Passed/a/transitions-or-ready]
      - delete: Cluster/a/c
        expect: []

  - name: v1beta2 on create, unpaused-and-provisioned needs both
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: unpaused}}
        expect: [Passed/a/create-not-paused, Passed/a/unpaused]
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: ready}, spec: {paused: true}, status: {initialization: {infrastructureProvisioned: true}}}
        expect: [Passed/a/create-provisioned, Passed/a/create-ready]
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: both}, status: {initialization: {infrastructureProvisioned: true}}}
        expect:
          - Passed/a/create-not-paused
          - Passed/a/unpaused
          - Passed/a/create-provisioned
          - Passed/a/create-ready
          - Passed/a/unpaused-and-provisioned
          - Passed/a/unpaused-and-ready

  - name: v1beta2 a version changes only within a topology
    given: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}}]
    steps:
      - patch: Cluster/a/c
        with: {spec: {topology: {classRef: {name: k}, version: v1.33.0}}}
        expect: [Passed/a/has-topology]
      - patch: Cluster/a/c
        with: {spec: {topology: {version: v1.34.0}}}
        expect: [Passed/a/has-topology, Passed/a/version-changed]
      - patch: Cluster/a/c
        with: {spec: {topology: null}}
        expect: []

  - name: v1beta2 a gap that ends paused and not ready can hide only a pause
    given: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}}]
    steps:
      - relist: Cluster
        items: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}}]
        expect: [Passed/a/transitions, Passed/a/transitions-or-provisioned, Passed/a/transitions-or-ready]
