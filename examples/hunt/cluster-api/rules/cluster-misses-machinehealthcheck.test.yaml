version: 1
rules: cluster-misses-machinehealthcheck.rules.yaml
tests:
- name: deleting the MachineHealthCheck wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: MachineHealthCheck
    metadata:
      name: app-w2bd6
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: machinehealthcheck-app-w2bd6
  steps:
  - patch: MachineHealthCheck.cluster.x-k8s.io/test/app-w2bd6
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - delete: MachineHealthCheck.cluster.x-k8s.io/test/app-w2bd6
    expect:
    - Cluster.cluster.x-k8s.io/test/app
- name: >-
    a change in metadata.labels["topology.cluster.x-k8s.io/owned"] of the
    MachineHealthCheck wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: MachineHealthCheck
    metadata:
      labels:
        topology.cluster.x-k8s.io/owned: old
      name: app-vplzp
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: machinehealthcheck-app-vplzp
  steps:
  - patch: MachineHealthCheck.cluster.x-k8s.io/test/app-vplzp
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: MachineHealthCheck.cluster.x-k8s.io/test/app-vplzp
    with:
      metadata:
        labels:
          topology.cluster.x-k8s.io/owned: null
    expect:
    - Cluster.cluster.x-k8s.io/test/app
- name: >-
    a change in spec.checks.nodeStartupTimeoutSeconds of the MachineHealthCheck
    wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: MachineHealthCheck
    metadata:
      name: app-kjbwz
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: machinehealthcheck-app-kjbwz
    spec:
      checks:
        nodeStartupTimeoutSeconds: 600
  steps:
  - patch: MachineHealthCheck.cluster.x-k8s.io/test/app-kjbwz
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: MachineHealthCheck.cluster.x-k8s.io/test/app-kjbwz
    with:
      spec:
        checks:
          nodeStartupTimeoutSeconds: 601
    expect:
    - Cluster.cluster.x-k8s.io/test/app
