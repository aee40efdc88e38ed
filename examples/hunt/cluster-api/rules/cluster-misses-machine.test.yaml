version: 1
rules: cluster-misses-machine.rules.yaml
tests:
- name: deleting the Machine wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Machine
    metadata:
      name: first
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: machine-first
  steps:
  - patch: Machine.cluster.x-k8s.io/test/first
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - delete: Machine.cluster.x-k8s.io/test/first
    expect:
    - Cluster.cluster.x-k8s.io/test/app
- name: creating the Machine wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  steps:
  - create:
      apiVersion: cluster.x-k8s.io/v1beta2
      kind: Machine
      metadata:
        name: first
        namespace: test
        uid: machine-first
      spec:
        clusterName: app
    expect:
    - Cluster.cluster.x-k8s.io/test/app
  - patch: Machine.cluster.x-k8s.io/test/first
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
- name: >-
    a change in metadata.labels["cluster.x-k8s.io/control-plane"] of the Machine
    wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Machine
    metadata:
      labels:
        cluster.x-k8s.io/control-plane: old
      name: first
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: machine-first
  steps:
  - patch: Machine.cluster.x-k8s.io/test/first
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: Machine.cluster.x-k8s.io/test/first
    with:
      metadata:
        labels:
          cluster.x-k8s.io/control-plane: null
    expect:
    - Cluster.cluster.x-k8s.io/test/app
