# Each rule wakes a Passed object named after itself, so a step's `expect` says which predicates passed.
version: 1
rules:
  - name: paused
    watch: Cluster.cluster.x-k8s.io
    when: capi.paused()
    map: [{ref: {kind: Passed.example.com, from: '"paused"'}}]
  - name: infrastructure
    watch: Cluster.cluster.x-k8s.io
    when: capi.infrastructureReady()
    map: [{ref: {kind: Passed.example.com, from: '"infrastructure"'}}]
  - name: control-plane
    watch: Cluster.cluster.x-k8s.io
    when: capi.controlPlaneInitialized()
    map: [{ref: {kind: Passed.example.com, from: '"control-plane"'}}]
  - name: machine-infrastructure
    watch: Machine.cluster.x-k8s.io
    when: capi.infrastructureReady()
    map: [{ref: {kind: Passed.example.com, from: '"machine-infrastructure"'}}]
  - name: bootstrap
    watch: Machine.cluster.x-k8s.io
    when: capi.bootstrapReady()
    map: [{ref: {kind: Passed.example.com, from: '"bootstrap"'}}]
  - name: bootstrap-data
    watch: Machine*.cluster.x-k8s.io
    when: capi.bootstrapDataAvailable()
    map: [{ref: {kind: Passed.example.com, from: '"bootstrap-data"'}}]
tests:
  - name: a data Secret that the user named is available, whatever the status says
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: m}, spec: {bootstrap: {}}}
        expect: []
      - {patch: Machine/a/m, with: {spec: {bootstrap: {dataSecretName: s}}}, expect: [Passed/a/bootstrap-data]}
      # A MachinePool's Machine has the empty name.
      - {patch: Machine/a/m, with: {spec: {bootstrap: {dataSecretName: ''}}}, expect: [Passed/a/bootstrap-data]}
      - {create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {namespace: a, name: p}}, expect: []}
      - patch: MachinePool/a/p
        with: {spec: {template: {spec: {bootstrap: {dataSecretName: s}}}}}
        expect: [Passed/a/bootstrap-data]

  - name: v1beta1 Cluster
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta1, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}}
        expect: [Passed/a/paused]
      - patch: Cluster/a/c
        with: {metadata: {annotations: {cluster.x-k8s.io/paused: ''}}, spec: {paused: null}}
        expect: []
      # The other version's spelling means nothing here.
      - patch: Cluster/a/c
        with: {status: {initialization: {infrastructureProvisioned: true}}}
        expect: []
      - patch: Cluster/a/c
        with: {status: {infrastructureReady: true}}
        expect: [Passed/a/infrastructure]
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: ControlPlaneInitialized, status: "True"}]}}
        expect: [Passed/a/infrastructure, Passed/a/control-plane]

  - name: v1beta1 Machine
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta1, kind: Machine, metadata: {namespace: a, name: m}}
        expect: []
      - patch: Machine/a/m
        with: {status: {initialization: {bootstrapDataSecretCreated: true}}}
        expect: []
      - patch: Machine/a/m
        with: {status: {bootstrapReady: true}}
        expect: [Passed/a/bootstrap]
      - patch: Machine/a/m
        with: {status: {infrastructureReady: true}}
        expect: [Passed/a/bootstrap, Passed/a/machine-infrastructure]

  - name: v1beta2 Cluster
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}}
        expect: [Passed/a/paused]
      - patch: Cluster/a/c
        with: {metadata: {annotations: {cluster.x-k8s.io/paused: ''}}, spec: {paused: null}}
        expect: []
      # The other version's spelling means nothing here.
      - patch: Cluster/a/c
        with: {status: {infrastructureReady: true}}
        expect: []
      - patch: Cluster/a/c
        with: {status: {initialization: {infrastructureProvisioned: true}}}
        expect: [Passed/a/infrastructure]
      - patch: Cluster/a/c
        with: {status: {conditions: [{type: ControlPlaneInitialized, status: "True"}]}}
        expect: [Passed/a/infrastructure, Passed/a/control-plane]

  - name: v1beta2 Machine
    steps:
      - create: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {namespace: a, name: m}}
        expect: []
      - patch: Machine/a/m
        with: {status: {bootstrapReady: true}}
        expect: []
      - patch: Machine/a/m
        with: {status: {initialization: {bootstrapDataSecretCreated: true}}}
        expect: [Passed/a/bootstrap]
      - patch: Machine/a/m
        with: {status: {initialization: {infrastructureProvisioned: true}}}
        expect: [Passed/a/bootstrap, Passed/a/machine-infrastructure]
