version: 1
rules: cluster-misses-testcontrolplane.rules.yaml
tests:
- name: >-
    a change in metadata.labels["topology.cluster.x-k8s.io/owned"] of the
    TestControlPlane wakes the Cluster
  given:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    metadata:
      name: app
      namespace: test
      uid: cluster-app
  - apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: TestControlPlane
    metadata:
      labels:
        topology.cluster.x-k8s.io/owned: old
      name: app-zh5gj
      namespace: test
      ownerReferences:
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Cluster
        name: app
        uid: cluster-app
      uid: testcontrolplane-app-zh5gj
  steps:
  - patch: TestControlPlane.infrastructure.cluster.x-k8s.io/test/app-zh5gj
    with:
      metadata:
        annotations:
          unrelated: "true"
    expect: []
  - patch: TestControlPlane.infrastructure.cluster.x-k8s.io/test/app-zh5gj
    with:
      metadata:
        labels:
          topology.cluster.x-k8s.io/owned: null
    expect:
    - Cluster.cluster.x-k8s.io/test/app
